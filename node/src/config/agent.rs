//! One `[[agents]]` entry.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use a2a_mesh_actors::admission;
use a2a_mesh_actors::agent::AgentSettings;
use a2a_mesh_proto::FileBytes;
use serde::Deserialize;
use url::Url;

use super::{Config, Secret, table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Echo,
    Command,
    A2a,
}

// Flat, because serde loses the line of an error inside a tagged enum.
table! {
    AgentConfig {
        name: String = String::new(),
        kind: Option<Kind> = None,
        description: String = String::new(),
        skills: Vec<String> = Vec::new(),
        allow: Option<Vec<String>> = None,
        share: bool = true,
        max_concurrent: u32 = 64,
        max_queued: u32 = 1000,
        idempotent: bool = false,
        saturation: Option<Saturation> = None,
        #[serde(with = "humantime_serde")]
        deadline: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        probe_interval: Duration = Duration::from_secs(30),

        card_url: Option<Url> = None,
        token: Option<Secret> = None,
        api_key: Option<Secret> = None,
        file_bytes: Option<FileBytes> = None,
        #[serde(with = "humantime_serde")]
        poll_interval: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        lost_after: Option<Duration> = None,

        command: Vec<String> = Vec::new(),
        env: BTreeMap<String, Secret> = BTreeMap::new(),
        working_dir: Option<PathBuf> = None,

        #[serde(skip)]
        discovered: bool = false,
    }

    Saturation {
        #[serde(with = "humantime_serde")]
        base_delay: Duration = Duration::from_secs(1),
        km: f64 = 0.5,
    }
}

impl AgentConfig {
    pub(crate) fn settings(&self, config: &Config) -> AgentSettings {
        AgentSettings {
            name: self.name.clone(),
            description: self.description.clone(),
            skills: self.skills.clone(),
            allow: config.allow_list(self.allow.as_deref()),
            share: self.share && config.may_share(&self.name),
            max_concurrent: self.max_concurrent as usize,
            max_queued: self.max_queued as usize,
            deadline: self.deadline.unwrap_or(config.tasks.deadline),
            probe_interval: self.probe_interval,
            discovered: self.discovered,
            idempotent: self.idempotent,
            saturation: self
                .saturation
                .as_ref()
                .map(|it| admission::Saturation { base_delay: it.base_delay, km: it.km }),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let kind = self.kind.ok_or(r#"needs a kind: "a2a", "command" or "echo""#)?;
        let keys = [
            ("card_url", Kind::A2a, self.card_url.is_some()),
            ("token", Kind::A2a, self.token.is_some()),
            ("api_key", Kind::A2a, self.api_key.is_some()),
            ("file_bytes", Kind::A2a, self.file_bytes.is_some()),
            ("poll_interval", Kind::A2a, self.poll_interval.is_some()),
            ("lost_after", Kind::A2a, self.lost_after.is_some()),
            ("command", Kind::Command, !self.command.is_empty()),
            ("env", Kind::Command, !self.env.is_empty()),
            ("working_dir", Kind::Command, self.working_dir.is_some()),
        ];
        if let Some((key, owner, _)) =
            keys.iter().find(|(_, owner, is_set)| *is_set && *owner != kind)
        {
            let owner = format!("{owner:?}").to_lowercase();
            return Err(format!("has {key}, which is for kind {owner:?} only; remove it"));
        }
        let waits = [self.deadline, self.poll_interval, Some(self.probe_interval)];
        Err(match (kind, &self.card_url) {
            (Kind::A2a, None) => "needs a card_url",
            (_, Some(url)) if !super::check::is_http(url) => {
                "needs a card_url that starts with http:// or https://"
            }
            (Kind::Command, _) if self.command.is_empty() => {
                r#"needs a command, such as ["tr", "a-z", "A-Z"]"#
            }
            _ if self.saturation.as_ref().is_some_and(|it| !it.km.is_normal() || it.km < 0.0) => {
                "needs a saturation.km of more than zero"
            }
            _ if self.max_concurrent == 0 => "needs a max_concurrent of at least 1",
            _ if waits.contains(&Some(Duration::ZERO)) => {
                "needs durations that are longer than zero"
            }
            _ => return Ok(()),
        }
        .into())
    }
}
