//! What the admin listener goes by.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use a2a_mesh_actors::tables;
use a2a_mesh_backends::RegisterConfig;
use a2a_mesh_common::settings::Secret;

pub struct Settings {
    pub admin: AdminConfig,
    /// The config's, which relative paths start from.
    pub folder: PathBuf,
    pub data_dir: PathBuf,
    pub audit_path: PathBuf,
    pub node_name: String,
    pub zone: String,
    /// The node's name, if it is an invited one.
    pub invited_as: Option<String>,
    pub has_callers: bool,
    /// The agents whose replicas register themselves.
    pub registered: Vec<(String, RegisterConfig)>,
}

tables! {
    pub AdminConfig {
        listen: SocketAddr = (Ipv4Addr::LOCALHOST, 18802).into(),
        token: Option<Secret> = None,
        metrics_token: Option<Secret> = None,
        operators: Vec<Operator> = Vec::new(),
        public_address: Option<String> = None,
    }
}

/// One who has an admin token of their own, so that the audit log can name them.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operator {
    pub name: String,
    pub token: Secret,
}
