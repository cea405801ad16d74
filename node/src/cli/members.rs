//! The commands about members: inviting, granting, revoking, forgetting, draining and discovering.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_actors::membership::ANY_AGENT;
use a2a_mesh_admin::GrantEntry;
use a2a_mesh_network::{GrantRequest, InviteRequest, OpenInvite, addresses, addresses_in};
use a2a_mesh_proto::NodeId;
use anyhow::Error;
use libp2p::Multiaddr;
use serde_json::{Value, json};

use super::output::{note, say, say_json, table};
use super::{Context, admin_api};
use crate::dns_sd::{Multicast, Service, Source, Unicast};

/// What one `--address` means. Under its own name, clap does not take it for a list of flags.
type Addresses = Vec<Multiaddr>;

#[derive(clap::Args)]
pub(super) struct InviteArgs {
    /// The new node's name. Its callers are known to the mesh as <name>/<caller>
    #[arg(long)]
    name: String,
    /// The agent names that it may offer, or '*' for any [default: none]
    #[arg(long, alias = "agent", value_delimiter = ',', value_name = "NAMES")]
    agents: Vec<String>,
    /// Admit up to so many nodes, each named <name>-<its node.name, which by default is its host name>
    #[arg(long, value_name = "COUNT")]
    uses: Option<NonZeroU32>,
    /// How long the token can be used
    #[arg(long, default_value = "24h", value_parser = humantime::parse_duration)]
    expires: Duration,
    /// Where the new node reaches this one, such as dc.example.com:18803. May be
    /// repeated [default: this node's addresses]
    #[arg(long, value_parser = addresses::parse)]
    address: Vec<Addresses>,
    #[command(flatten)]
    admin: admin_api::Args,
}

#[derive(clap::Args)]
pub(super) struct GrantArgs {
    /// An invited node's name or id, or a pattern such as 'store-*'
    name: String,
    /// All the agent names that it may offer from now on: '*' for any, or '' for none
    #[arg(long, alias = "agent", required = true, value_delimiter = ',', value_name = "NAMES")]
    agents: Vec<String>,
    #[command(flatten)]
    admin: admin_api::Args,
}

#[derive(clap::Args)]
pub(super) struct NodeArgs {
    /// The node's name or id
    name: String,
    #[command(flatten)]
    admin: admin_api::Args,
}

#[derive(clap::Args)]
pub(super) struct DiscoverArgs {
    /// Browse this DNS domain instead of the local network [default: discovery.domain as well]
    #[arg(long)]
    domain: Option<String>,
    /// The DNS server to ask [default: discovery.dns_server]
    #[arg(long, value_name = "IP:PORT")]
    dns_server: Option<SocketAddr>,
    /// How long to listen on the local network
    #[arg(long, default_value = "2s", value_parser = super::plugin_flags::parse_timeout)]
    timeout: Duration,
    #[arg(long, alias = "timeoutMs", hide = true, value_parser = super::plugin_flags::parse_millis)]
    timeout_ms: Option<Duration>,
}

pub(super) async fn invite(context: &Context, args: InviteArgs) -> anyhow::Result<ExitCode> {
    let InviteArgs { name, agents, uses, expires, address, admin } = args;
    let agents = names(agents);
    let invited = if uses.is_some() { format!("'{name}-*'") } else { name.clone() };
    let reminder = agents.is_empty().then(|| format!("{invited} may call agents, and offer none; to change that, use --agents, or later `a2a-mesh grant {invited}`"));
    let token: String = admin
        .post(
            &context.config,
            "api/invites",
            &InviteRequest { name, agents, expires, addresses: address.concat(), uses },
        )
        .await?;
    if context.json {
        say_json(&json!({ "token": token }))
    } else {
        say(&token)
    }
    reminder.into_iter().for_each(note);
    let addresses = addresses_in(&token);
    if addresses.iter().all(addresses::is_private) {
        let hosts =
            BTreeSet::from_iter(addresses.iter().filter_map(|it| {
                Some(it.iter().next()?.to_string().rsplit('/').next()?.to_owned())
            }));
        note(format_args!(
            "warning: the invite leads only to {}, which cannot be reached from outside this network; for a node elsewhere, give --address or set mesh.advertise",
            Vec::from_iter(hosts).join(", ")
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn invites(
    context: &Context,
    admin: &admin_api::Args,
) -> anyhow::Result<ExitCode> {
    let (invites, unanswered) =
        admin.gather::<OpenInvite>(&context.config, "api/invites", &()).await?;
    let row = |it: OpenInvite| {
        [
            it.name,
            it.uses_left.to_string(),
            format!("{:.0}", it.expires),
            it.issuer,
            it.agents.join(", "),
        ]
    };
    match context.json {
        true => say_json(&invites),
        false => table(
            ["NAME", "USES LEFT", "EXPIRES", "ISSUER", "AGENTS"],
            invites.into_iter().map(row),
        ),
    }
    unanswered.note("invites");
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn grants(context: &Context, admin: &admin_api::Args) -> anyhow::Result<ExitCode> {
    let grants: Vec<GrantEntry> = admin.get(&context.config, "api/grants").await?;
    let row = |it: GrantEntry| [it.name, it.id.short(), it.agents.join(", ")];
    match context.json {
        true => say_json(&grants),
        false => table(["NODE", "ID", "MAY OFFER"], grants.into_iter().map(row)),
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn drain(
    context: &Context,
    NodeArgs { name, admin }: NodeArgs,
    is_drained: bool,
) -> anyhow::Result<ExitCode> {
    let path = if is_drained { "api/drain" } else { "api/resume" };
    let answer: Value = admin.post(&context.config, path, &json!({ "name": name })).await?;
    match &answer["turns"] {
        _ if context.json => say_json(&answer),
        _ if !is_drained => say(format_args!("{name} is back in service")),
        turns if *turns == 0 => say(format_args!("{name} is drained, and its agents are idle")),
        turns => say(format_args!(
            "{name} is drained; turns that its agents still have: {turns}. Run this again to see them end"
        )),
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn grant(
    context: &Context,
    GrantArgs { name, agents, admin }: GrantArgs,
) -> anyhow::Result<ExitCode> {
    let request = GrantRequest { name, agents: names(agents) };
    let nodes: Vec<NodeId> = admin.post(&context.config, "api/grants", &request).await?;
    let GrantRequest { name, agents } = request;
    let name = if name.contains('*') { format!("{name} ({} in all)", nodes.len()) } else { name };
    match &agents[..] {
        _ if context.json => say_json(&json!({ "granted": nodes, "agents": agents })),
        [] => say(format_args!("{name} may offer no agent")),
        _ if agents.iter().any(|it| it == ANY_AGENT) => {
            say(format_args!("{name} may offer any agent"))
        }
        _ => say(format_args!("{name} may offer {}", agents.join(", "))),
    }
    Ok(ExitCode::SUCCESS)
}

fn names(typed: Vec<String>) -> Vec<String> {
    typed.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
}

pub(super) async fn forget(
    context: &Context,
    NodeArgs { name, admin }: NodeArgs,
) -> anyhow::Result<ExitCode> {
    let nodes: Vec<NodeId> =
        admin.post(&context.config, "api/forget", &json!({ "name": name })).await?;
    match context.json {
        true => say_json(&json!({ "forgotten": nodes })),
        false => say(format_args!("forgot {name}; its data folder can never join the mesh again")),
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn revoke(
    context: &Context,
    NodeArgs { name, admin }: NodeArgs,
) -> anyhow::Result<ExitCode> {
    let nodes: Vec<NodeId> =
        admin.post(&context.config, "api/revocations", &json!({ "name": name })).await?;
    match &nodes[..] {
        _ if context.json => say_json(&json!({ "revoked": nodes })),
        [] => say(format_args!("withdrew the invite for {name}")),
        _ => say(format_args!("revoked {name}")),
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn discover(context: &Context, args: DiscoverArgs) -> anyhow::Result<ExitCode> {
    let settings = &context.config.discovery;
    let mut found = Vec::new();
    if args.domain.is_none() {
        found = Multicast(args.timeout).browse().await.map_err(Error::msg)?;
    }
    if let Some(domain) = args.domain.or(settings.domain.clone()) {
        found.extend(
            Unicast { domain, server: args.dns_server.or(settings.dns_server) }
                .browse()
                .await
                .map_err(Error::msg)?,
        );
    }
    found.sort();
    match &found[..] {
        _ if context.json => say_json(&found),
        [] => note("no A2A agent answered"),
        _ => table(
            ["NAME", "CARD"],
            found.into_iter().map(|it: Service| [it.name, it.card_url.into()]),
        ),
    }
    Ok(ExitCode::SUCCESS)
}
