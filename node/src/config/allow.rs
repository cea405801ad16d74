//! Finds the entries of allow lists and budgets that can never match.

use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_common::settings::names::{ANONYMOUS, check_agent_name, check_label};
use a2a_mesh_proto::caller::{Name, fits};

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
        for (list, entries, _) in self.allow_lists() {
            entries.iter().try_for_each(|entry| check_pattern(entry, &list))?;
        }
        let mut agents = self.delegation.allow.iter().filter(|entry| *entry != "*");
        agents.try_for_each(|agent| check_agent_name("in delegation.allow, the agent", agent))
    }

    /// A budget counts tasks at their home, and so only this node's own callers.
    pub(super) fn check_budgets(&self) -> Result<(), String> {
        for budget in &self.budgets {
            let list = format!("the callers of budget {}", budget.name);
            for entry in &budget.callers {
                check_pattern(entry, &list)?;
                if Name::parse(entry).node.is_some() {
                    return Err(format!(
                        "{entry:?} in {list} is of an invited node; set the budget on that node"
                    ));
                }
            }
            let problem = if budget.callers.is_empty() {
                r#"needs callers, such as ["ci"], ["corp:*"] or ["corp:group:finance"]"#
            } else if budget.max_tasks_at_once.or(budget.max_tasks_per_period).is_none() {
                "needs max_tasks_at_once, max_tasks_per_period or both"
            } else if budget.period.as_secs() == 0 {
                "needs a period of at least a second"
            } else {
                continue;
            };
            return Err(format!("budget {} {problem}", budget.name));
        }
        Ok(())
    }

    /// Where only this node's own callers come, a name must be one of theirs.
    pub(crate) fn check_allowed_names(&self, is_member: bool) -> Result<(), ConfigError> {
        let may_be_invited = is_member && self.mesh.secret.is_none();
        let can_match = |entry: &&String| match Name::parse(entry) {
            Name { node: Some(_), .. } => may_be_invited,
            Name { issuer: Some(name), .. } => self.issuers.iter().any(|it| fits(name, &it.name)),
            Name { subject: "*", .. } => {
                self.issuers.is_empty() || !self.callers.is_empty() || self.server.anonymous
            }
            Name { subject: ANONYMOUS, .. } => !self.has_callers() || self.server.anonymous,
            Name { subject, .. } => self.callers.iter().any(|it| fits(subject, &it.name)),
        };
        for budget in &self.budgets {
            if let Some(entry) = budget.callers.iter().find(|entry| !can_match(entry)) {
                return Err(ConfigError(format!(
                    r#"{entry:?} in budget {} can match none of this node's callers; an issuer's are like "corp:*""#,
                    budget.name
                )));
            }
        }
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

fn check_pattern(entry: &str, list: &str) -> Result<(), String> {
    let is_label = |name: &str| check_label("", &name.replace('*', "x")).is_ok();
    let Name { node, issuer, subject } = Name::parse(entry);
    let is_subject = match issuer {
        Some(issuer) => {
            is_label(issuer) && !["", "group:"].contains(&subject) && subject.trim() == subject
        }
        None => is_label(subject),
    };
    if !node.is_none_or(is_label) || !is_subject {
        return Err(format!(
            r#"{entry:?} in {list} can match no caller; write one to an entry, as "ci", "*", "corp:group:finance", "box/ci" or "store-*/*""#
        ));
    }
    Ok(())
}
