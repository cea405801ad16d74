//! Which agent a client command means, and how to reach it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_client::{Client, ClientSettings, Credentials, Origin};
use a2a_mesh_common::settings::{LiveSecret, Secret};
use a2a_mesh_proto::FileBytes;
use anyhow::{Context as _, anyhow};
use url::Url;

use super::plugin_flags::parse_millis;
use crate::config::Config;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LOST_AFTER: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: usize = 512 << 20;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    /// The node's URL [default: server.listen of the config]
    #[arg(long, env = "A2A_MESH_NODE", value_name = "URL")]
    pub(super) node: Option<String>,
    /// A bearer token [default: for a node, $A2A_MESH_TOKEN or else the config's first caller's]
    #[arg(long)]
    token: Option<String>,
    /// Use the token of this caller of the config
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// The longest pause between polls
    #[arg(long, aliases = ["poll-ms", "pollMs"], value_name = "TIME", value_parser = parse_millis)]
    poll: Option<Duration>,
}

impl Connection {
    pub(super) fn client(
        &self,
        config: &Config,
        target: Option<&str>,
    ) -> anyhow::Result<Arc<Client>> {
        Ok(Client::new(self.settings(config, target)?)?)
    }

    /// `target` is an agent's name, `skill.<id>`, an alias or a URL. With none it is the node itself.
    pub(super) fn settings(
        &self,
        config: &Config,
        target: Option<&str>,
    ) -> anyhow::Result<ClientSettings> {
        let target = target.filter(|target| *target != "/");
        let alias = config.aliases.iter().find(|alias| Some(&*alias.name) == target);
        let named = |name: &String| {
            config
                .callers
                .iter()
                .find(|caller| caller.name == *name)
                .ok_or_else(|| anyhow!("the config has no caller {name:?}"))
        };
        let caller =
            self.caller.as_ref().map(named).transpose()?.and_then(|caller| caller.tokens().next());
        // A token from the config goes unasked only to the address that the config gives with it.
        let (url, default_token) = match (alias, target) {
            (Some(alias), _) => (alias.url.clone(), alias.token.as_ref()),
            (None, Some(url)) if url.contains([':', '/']) => (parse_url(url)?, None),
            (None, _) => {
                let mut url = self.node.as_deref().map_or_else(
                    || local_url(config.server.scheme(), config.server.listen),
                    parse_url,
                )?;
                let base = target.map(|name| {
                    name.strip_prefix("skill.").map_or(["agents", name], |id| ["skills", id])
                });
                if let Ok(mut path) = url.path_segments_mut() {
                    path.pop_if_empty().extend(base.iter().flatten());
                }
                (
                    url,
                    config
                        .callers
                        .first()
                        .filter(|_| self.node.is_none())
                        .and_then(|caller| caller.tokens().next()),
                )
            }
        };
        let is_node = alias.is_none() && !target.is_some_and(|it| it.contains([':', '/']));
        // The second is what the scripts of openclaw-a2a-gateway read.
        let variable = if is_node {
            Some("A2A_MESH_TOKEN")
        } else {
            default_token.is_none().then_some("A2A_TOKEN")
        };
        let given = self.token.clone().or_else(|| std::env::var(variable?).ok());
        let token = match (caller, given) {
            (None, Some(token)) => Some(Ok(LiveSecret::fixed(token.trim()))),
            _ => caller
                .or(default_token)
                .map(|it| LiveSecret::new(it, Secret::token, &config.folder, "the token".into())),
        };
        Ok(ClientSettings {
            tls: config.tls_client()?,
            url,
            address: None,
            credentials: Credentials { token: token.transpose()?, ..Credentials::default() }.into(),
            checks_credentials: false,
            file_bytes: FileBytes::Raw,
            protocol: None,
            streaming: None,
            poll_interval: self.poll.unwrap_or(POLL_INTERVAL),
            lost_after: LOST_AFTER,
            max_response_bytes: MAX_RESPONSE_BYTES,
            elsewhere: config.outbound.agents.and_public(),
            origin: if is_node { Origin::Node } else { Origin::Configured },
        })
    }
}

/// Takes `host:port` too.
pub(super) fn parse_url(text: &str) -> anyhow::Result<Url> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    url.with_context(|| format!("{text:?} is not a URL"))
}

/// How to reach a listener from its own machine.
pub(super) fn local_url(scheme: &str, mut address: SocketAddr) -> anyhow::Result<Url> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    parse_url(&format!("{scheme}://{address}"))
}
