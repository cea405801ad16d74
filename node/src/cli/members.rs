//! `invite`, `revoke` and `discover`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use anyhow::Error;
use libp2p::Multiaddr;
use serde_json::json;

use super::output::{note, say, say_json, table};
use super::{Context, admin_api};
use crate::dns_sd::{Multicast, Service, Source, Unicast};
use crate::mesh::InviteRequest;

#[derive(clap::Args)]
pub(super) struct InviteArgs {
    /// The new node's name. Its callers are known to the mesh as <name>/<caller>
    #[arg(long)]
    name: String,
    /// The only agent names that it may offer [default: any]
    #[arg(long, alias = "agent", value_delimiter = ',', value_name = "NAMES")]
    agents: Vec<String>,
    /// How long the token can be used
    #[arg(long, default_value = "24h", value_parser = humantime::parse_duration)]
    expires: Duration,
    /// Where the new node reaches this one, such as /dns4/dc.example.com/tcp/18803. May be
    /// repeated [default: this node's addresses]
    #[arg(long, value_name = "MULTIADDR")]
    address: Vec<Multiaddr>,
    #[command(flatten)]
    admin: admin_api::Args,
}

#[derive(clap::Args)]
pub(super) struct RevokeArgs {
    /// An invited node's name or id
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
    #[arg(long, default_value = "2s", value_parser = super::send::parse_timeout)]
    timeout: Duration,
}

pub(super) async fn invite(context: &Context, args: InviteArgs) -> anyhow::Result<ExitCode> {
    let InviteArgs { name, agents, expires, address, admin } = args;
    let token: String = admin
        .post(
            &context.config,
            "api/invites",
            &InviteRequest { name, agents, expires, addresses: address },
        )
        .await?;
    if context.json {
        say_json(&json!({ "token": token }))
    } else {
        say(token)
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn revoke(
    context: &Context,
    RevokeArgs { name, admin }: RevokeArgs,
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
    let (settings, mut found) = (&context.config.discovery, Vec::new());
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
