//! What being an invited node changes about a config.

use super::Config;
use crate::data_dir::ADMISSION_FILE;
use crate::mesh::Invited;

impl Config {
    pub(crate) fn accept(&mut self, invited: &Invited) {
        self.node.name.clone_from(&invited.name);
        self.invited = Some(invited.clone());
    }

    /// The name by which the mesh knows one of this node's callers.
    pub(crate) fn caller_name(&self, caller: &str) -> String {
        self.invited
            .as_ref()
            .map_or_else(|| caller.into(), |invited| format!("{}/{caller}", invited.name))
    }

    /// On an invited node, an entry with no slash means its own caller as well as core nodes'.
    pub(super) fn allow_list(&self, allow: Option<&[String]>) -> Option<Vec<String>> {
        if self.invited.is_none() {
            return allow.map(Into::into);
        }
        let everyone = ["*".to_owned()];
        let listed = allow.unwrap_or(&everyone);
        let own =
            listed.iter().filter(|entry| !entry.contains('/')).map(|entry| self.caller_name(entry));
        Some(listed.iter().cloned().chain(own).collect())
    }

    /// Whether the node has the secret, or has joined with an invite.
    pub(crate) fn is_member(&self) -> bool {
        self.mesh.secret.is_some() || self.data_dir().join(ADMISSION_FILE).exists()
    }

    pub(crate) fn is_behind_nat(&self) -> bool {
        self.is_behind_nat_if(self.invited.is_some())
    }

    /// For a command that asks the running node whether it is invited.
    pub(crate) fn is_behind_nat_if(&self, is_invited: bool) -> bool {
        self.mesh.behind_nat.unwrap_or(is_invited || self.mesh.listen.is_empty())
    }

    pub(crate) fn is_relay(&self) -> bool {
        self.mesh.relay && self.invited.is_none() && !self.is_behind_nat()
    }
}
