//! The settings of the backends: one `[[agents]]` entry, and what all agents share.

mod acp;
mod model;
mod pool;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use a2a_mesh_actors::agent::AgentSettings;
use a2a_mesh_actors::{admission, tables};
use a2a_mesh_common::guard::AllowList;
use a2a_mesh_common::settings::names::{caller_name, is_http};
use a2a_mesh_common::settings::{ConfigError, Limits, Secret};
use a2a_mesh_common::tls::Tls;
use a2a_mesh_proto::a2a::Skill;
use a2a_mesh_proto::caller::invited_node;
use a2a_mesh_proto::{FileBytes, Version};
use bytesize::ByteSize;
use serde::Deserialize;
use url::{Host, Url};

pub(crate) use self::acp::AcpSettings;
pub use self::acp::Tool;
pub(crate) use self::model::ModelSettings;
pub(crate) use self::pool::PoolSettings;

/// What the rest of the config says about every agent.
#[derive(Clone)]
pub struct Settings {
    /// The config's, which relative paths start from.
    pub folder: PathBuf,
    pub data_dir: PathBuf,
    pub limits: Limits,
    /// `outbound.agents`.
    pub outbound: AllowList,
    /// `tasks.deadline`.
    pub deadline: Duration,
    /// How long a conversation is remembered after its last task.
    pub conversation_ttl: Duration,
    /// `routing.sticky_wait`.
    pub sticky_wait: Duration,
    /// The node's name, if it is an invited one.
    pub invited_as: Option<String>,
    /// This and the next are hidden from programs, as the data folder is.
    pub secret_files: Vec<PathBuf>,
    pub audit_path: PathBuf,
}

impl Settings {
    /// On an invited node, an entry that names no node means its own caller as well as core nodes'.
    fn allow_list(&self, allow: Option<&[String]>) -> Option<Vec<String>> {
        let Some(node) = self.invited_as.as_deref() else { return allow.map(Into::into) };
        let everyone = ["*".to_owned()];
        let listed = allow.unwrap_or(&everyone);
        let own = listed.iter().filter(|entry| invited_node(entry).is_none());
        Some(
            listed.iter().cloned().chain(own.map(|entry| caller_name(Some(node), entry))).collect(),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Echo,
    Command,
    A2a,
    OpenClaw,
    OpenAi,
    Acp,
}

/// A skill's id, or a table that also describes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected an id, or { id = "…", name = "…", description = "…" }"#)]
enum SkillEntry {
    Id(String),
    Described {
        id: String,
        #[serde(default)]
        name: String,
        #[serde(default)]
        description: String,
    },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "SkillEntry")]
pub struct SkillConfig(pub Skill);

impl From<SkillEntry> for SkillConfig {
    fn from(entry: SkillEntry) -> Self {
        Self(match entry {
            SkillEntry::Id(id) => Skill { id, ..Skill::default() },
            SkillEntry::Described { id, name, description } => {
                Skill { id, name, description, ..Skill::default() }
            }
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuthConfig {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    #[serde(default)]
    pub secret_in_body: bool,
    #[serde(default)]
    pub scopes: Vec<String>,
    pub audience: Option<String>,
    pub resource: Option<String>,
    #[serde(default)]
    pub on_behalf: bool,
    #[serde(default)]
    pub allow_http: bool,
}

/// How replicas of an agent register themselves.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegisterConfig {
    pub token: Secret,
    #[serde(with = "humantime_serde", default = "default_lease")]
    pub lease: Duration,
}

fn default_lease() -> Duration {
    Duration::from_secs(30)
}

// Flat, because serde loses the line of an error inside a tagged enum.
tables! {
    pub AgentConfig {
        name: String = String::new(),
        kind: Option<Kind> = None,
        description: String = String::new(),
        skills: Vec<SkillConfig> = Vec::new(),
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
        each_address: bool = false,
        register: Option<RegisterConfig> = None,
        hide_skills: Vec<String> = Vec::new(),
        token: Option<Secret> = None,
        api_key: Option<Secret> = None,
        headers: BTreeMap<String, Secret> = BTreeMap::new(),
        oauth: Option<OAuthConfig> = None,
        client_cert: Option<Tls> = None,
        assert_caller: Option<bool> = None,
        file_bytes: Option<FileBytes> = None,
        protocol: Option<Version> = None,
        streaming: Option<bool> = None,
        #[serde(with = "humantime_serde")]
        poll_interval: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        lost_after: Option<Duration> = None,

        agent_id: Option<String> = None,

        url: Option<Url> = None,
        password: Option<Secret> = None,
        agent_ids: Vec<String> = Vec::new(),
        media_dir: Option<PathBuf> = None,
        legacy_session_keys: bool = false,

        model: Option<String> = None,
        instructions: Option<String> = None,
        parameters: serde_json::Map<String, serde_json::Value> = serde_json::Map::new(),
        max_history_size: Option<ByteSize> = None,

        command: Vec<String> = Vec::new(),
        env: BTreeMap<String, Secret> = BTreeMap::new(),
        working_dir: Option<PathBuf> = None,
        confine: Option<bool> = None,

        approve: Vec<Tool> = Vec::new(),
        max_processes: Option<usize> = None,
        #[serde(with = "humantime_serde")]
        idle_timeout: Option<Duration> = None,

        #[serde(skip)]
        discovered: bool = false,
    }

    pub Saturation {
        #[serde(with = "humantime_serde")]
        base_delay: Duration = Duration::from_secs(1),
        km: f64 = 0.5,
    }
}

impl AgentConfig {
    pub fn settings(&self, settings: &Settings) -> AgentSettings {
        // A task keeps the URL of its replica, so any node that has the agent can go on with it.
        let registered = self.register.as_ref().map(|_| "registered".into());
        AgentSettings {
            name: self.name.clone(),
            description: self.description.clone(),
            skills: self.skills.iter().map(|skill| skill.0.id.clone()).collect(),
            allow: settings.allow_list(self.allow.as_deref()),
            share: self.share,
            max_concurrent: self.max_concurrent as usize,
            max_queued: self.max_queued as usize,
            deadline: self.deadline.unwrap_or(settings.deadline),
            probe_interval: PoolSettings::probe_interval(self),
            discovered: self.discovered,
            idempotent: self.idempotent,
            on_behalf: self.oauth.as_ref().is_some_and(|it| it.on_behalf),
            saturation: self
                .saturation
                .as_ref()
                .map(|it| admission::Saturation { base_delay: it.base_delay, km: it.km }),
            endpoint: self.card_url.as_ref().or(self.url.as_ref()).map(endpoint).or(registered),
        }
    }

    /// Their files are hidden from programs. Every field is named, so that a new one cannot be forgotten.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        #[rustfmt::skip]
        let Self {
            token, api_key, password, env, headers, oauth, register,
            name: _, kind: _, description: _, skills: _, allow: _, share: _, max_concurrent: _,
            max_queued: _, idempotent: _, saturation: _, deadline: _, probe_interval: _, card_url: _,
            file_bytes: _, protocol: _, streaming: _, poll_interval: _, lost_after: _, agent_id: _,
            url: _, agent_ids: _, media_dir: _, legacy_session_keys: _, command: _, working_dir: _,
            confine: _, discovered: _, client_cert: _, assert_caller: _, model: _, instructions: _,
            parameters: _, max_history_size: _, hide_skills: _, each_address: _, approve: _,
            max_processes: _, idle_timeout: _,
        } = self;
        let client_secret = oauth.iter().flat_map(|it| &it.client_secret);
        let tables =
            env.values().chain(headers.values()).chain(register.iter().map(|it| &it.token));
        [token, api_key, password].into_iter().flatten().chain(client_secret).chain(tables)
    }

    /// `problem` follows the agent's name, as those of [`Self::check`] do.
    pub(crate) fn fault(&self, problem: &str) -> ConfigError {
        ConfigError(format!("agent {} {problem}", self.name))
    }

    pub fn working_dir(&self, folder: &Path) -> PathBuf {
        folder.join(self.working_dir.as_deref().unwrap_or(".".as_ref()))
    }

    pub fn check(&self, folder: &Path) -> Result<(), String> {
        let kind = self
            .kind
            .ok_or(r#"needs a kind: "a2a", "acp", "command", "openai", "openclaw" or "echo""#)?;
        let a2a = &[Kind::A2a][..];
        let command = &[Kind::Command][..];
        let acp = &[Kind::Acp][..];
        let program = &[Kind::Command, Kind::Acp][..];
        let openclaw = &[Kind::OpenClaw][..];
        let remote = &[Kind::A2a, Kind::OpenClaw][..];
        let openai = &[Kind::OpenAi][..];
        let http = &[Kind::A2a, Kind::OpenAi][..];
        let keys = [
            ("card_url", a2a, self.card_url.is_some()),
            ("each_address", a2a, self.each_address),
            ("register", a2a, self.register.is_some()),
            ("hide_skills", a2a, !self.hide_skills.is_empty()),
            ("token", remote, self.token.is_some()),
            ("api_key", http, self.api_key.is_some()),
            ("headers", http, !self.headers.is_empty()),
            ("oauth", a2a, self.oauth.is_some()),
            ("client_cert", http, self.client_cert.is_some()),
            ("assert_caller", a2a, self.assert_caller.is_some()),
            ("file_bytes", a2a, self.file_bytes.is_some()),
            ("protocol", a2a, self.protocol.is_some()),
            ("streaming", a2a, self.streaming.is_some()),
            ("poll_interval", remote, self.poll_interval.is_some()),
            ("lost_after", remote, self.lost_after.is_some()),
            ("agent_id", remote, self.agent_id.is_some()),
            ("url", &[Kind::OpenAi, Kind::OpenClaw][..], self.url.is_some()),
            ("model", openai, self.model.is_some()),
            ("instructions", openai, self.instructions.is_some()),
            ("parameters", openai, !self.parameters.is_empty()),
            ("max_history_size", openai, self.max_history_size.is_some()),
            ("password", openclaw, self.password.is_some()),
            ("agent_ids", openclaw, !self.agent_ids.is_empty()),
            ("media_dir", openclaw, self.media_dir.is_some()),
            ("legacy_session_keys", openclaw, self.legacy_session_keys),
            ("command", program, !self.command.is_empty()),
            ("env", program, !self.env.is_empty()),
            ("working_dir", command, self.working_dir.is_some()),
            ("confine", program, self.confine.is_some()),
            ("approve", acp, !self.approve.is_empty()),
            ("max_processes", acp, self.max_processes.is_some()),
            ("idle_timeout", acp, self.idle_timeout.is_some()),
        ];
        if let Some((key, owners, _)) =
            keys.iter().find(|(_, owners, is_set)| *is_set && !owners.contains(&kind))
        {
            let owners: Vec<_> =
                owners.iter().map(|owner| format!("\"{owner:?}\"").to_lowercase()).collect();
            return Err(format!(
                "has {key}, which is for kind {} only; remove it",
                owners.join(" or ")
            ));
        }
        match kind {
            Kind::A2a => _ = PoolSettings::of(self)?,
            Kind::Acp => _ = AcpSettings::of(self)?,
            Kind::OpenAi => _ = ModelSettings::of(self)?,
            Kind::Command | Kind::Echo | Kind::OpenClaw => {}
        }
        let waits = [self.deadline, self.poll_interval, Some(self.probe_interval)];
        Err(match (kind, &self.card_url) {
            (Kind::A2a, None) if self.register.is_none() => "needs a card_url",
            (_, Some(url)) if !is_http(url) => {
                "needs a card_url that starts with http:// or https://"
            }
            (Kind::OpenClaw, _) if self.url.as_ref().is_some_and(|url| !matches!(url.scheme(), "ws" | "wss")) => {
                "needs a url that starts with ws:// or wss://"
            }
            (Kind::Command, _) if self.command.is_empty() => {
                r#"needs a command, such as ["tr", "a-z", "A-Z"]"#
            }
            (Kind::Command | Kind::Acp, _) if self.command[0].contains(char::is_whitespace) && !self.working_dir(folder).join(&self.command[0]).exists() => {
                r#"needs each word of its command as a string of its own, as in ["tr", "a-z", "A-Z"], or a shell: ["sh", "-c", "…"]"#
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

/// A loopback address means another agent on each machine.
fn endpoint(url: &Url) -> String {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let machine = rustix::system::uname();
    if is_loopback {
        format!("{url} on {}", machine.nodename().to_string_lossy())
    } else {
        url.to_string()
    }
}
