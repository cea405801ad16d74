//! What a request is addressed to.

const SKILL_TENANT: &str = "skill.";

/// What a base URL names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Default,
    Agent(String),
    Skill(String),
}

impl Target {
    /// How a target is named where there is no path to name it in.
    pub fn tenant(&self) -> String {
        match self {
            Self::Default => String::new(),
            Self::Agent(name) => name.clone(),
            Self::Skill(id) => format!("{SKILL_TENANT}{id}"),
        }
    }

    pub fn of_tenant(tenant: &str) -> Self {
        match tenant.strip_prefix(SKILL_TENANT) {
            Some(id) => Self::Skill(id.into()),
            None if tenant.is_empty() => Self::Default,
            None => Self::Agent(tenant.into()),
        }
    }
}
