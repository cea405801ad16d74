//! What being an invited node changes about a config.

use a2a_mesh_actors::membership::signatures::Invited;
use a2a_mesh_common::data_dir::ADMISSION_FILE;

use super::Config;

impl Config {
    pub(crate) fn accept(&mut self, invited: &Invited) {
        self.node.name.clone_from(&invited.name);
        self.invited = Some(invited.clone());
    }

    pub(super) fn invited_as(&self) -> Option<String> {
        self.invited.as_ref().map(|invited| invited.name.clone())
    }

    /// Whether the node has the secret, or has joined with an invite.
    pub(crate) fn is_member(&self) -> bool {
        self.mesh.secret.is_some() || self.data_dir().join(ADMISSION_FILE).exists()
    }
}
