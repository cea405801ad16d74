//! Finds the entries of allow lists that can never match.

use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_common::settings::names::{ANONYMOUS, check_agent_name, check_label};
use a2a_mesh_proto::wire::fits;

use super::Config;

impl Config {
    /// Each list with its name, and whether other nodes' callers can meet it.
    fn allow_lists(&self) -> impl Iterator<Item = (String, &[String], bool)> {
        self.agents.iter().filter_map(|agent| {
            Some((
                format!("the allow list of agent {}", agent.name),
                agent.allow.as_deref()?,
                agent.share,
            ))
        })
    }

    pub(super) fn check_allow_lists(&self) -> Result<(), String> {
        let is_pattern = |name: &str| check_label("", &name.replace('*', "x")).is_ok();
        for (list, entries, _) in self.allow_lists() {
            for entry in entries {
                let (node, caller) = entry
                    .split_once('/')
                    .map_or((None, &**entry), |(node, caller)| (Some(node), caller));
                if !node.is_none_or(is_pattern) || !is_pattern(caller) {
                    return Err(format!(
                        r#"{entry:?} in {list} can match no caller; write one to an entry, as "ci", "*", "box/ci" or "store-*/*""#
                    ));
                }
            }
        }
        let mut agents = self.delegation.allow.iter().filter(|entry| *entry != "*");
        agents.try_for_each(|agent| check_agent_name("in delegation.allow, the agent", agent))
    }

    /// Where only this node's own callers come, a name must be one of theirs.
    pub(crate) fn check_allowed_names(&self, is_member: bool) -> Result<(), ConfigError> {
        let may_be_invited = is_member && self.mesh.secret.is_none();
        let can_match = |entry: &&String| match entry.as_str() {
            "*" => true,
            ANONYMOUS => self.callers.is_empty() || self.server.anonymous,
            name => {
                (may_be_invited && name.contains('/'))
                    || self.callers.iter().any(|it| fits(name, &it.name))
            }
        };
        for (list, entries, is_shared) in self.allow_lists() {
            if let Some(entry) =
                entries.iter().find(|entry| !(can_match(entry) || is_shared && is_member))
            {
                let why = if is_shared {
                    "the node has neither mesh.secret nor an invite (A2A_MESH_JOIN)"
                } else {
                    "no other node's can use it"
                };
                return Err(ConfigError(format!(
                    "{entry:?} in {list} can match no caller: it is not among this node's, and {why}"
                )));
            }
        }
        Ok(())
    }
}
