//! What the parts of a node share: settings and secrets, the data folder, and HTTP in and out.

pub mod bulky;
pub mod data_dir;
pub mod guard;
pub mod http_client;
pub mod lineage;
pub mod listener;
pub mod media;
pub mod screen;
pub mod settings;
pub mod signer;
pub mod source;
pub mod tls;
pub mod web_page;
