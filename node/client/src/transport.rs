//! One way to reach an agent.

use std::fmt;

use a2a_mesh_proto::{Binding, Version};
use url::Url;

#[derive(Clone, Debug, PartialEq)]
pub struct Transport {
    pub version: Version,
    pub(crate) binding: Binding,
    pub url: Url,
    pub(super) tenant: String,
    /// The card does not list it. It is the other version of one that the card does list.
    pub is_guess: bool,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.binding, self.version)
    }
}
