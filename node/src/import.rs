//! The settings of openclaw-a2a-gateway as a node's config. It does no I/O; [`tasks`] does.

mod peers;
mod settings;
mod tasks;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use a2a_mesh_common::settings::names::agent_name;
use anyhow::Context;
use serde_json::{Value, json};

use self::settings::Settings;
pub(crate) use self::tasks::tasks;

/// Whoever has one of the plugin's tokens. It knew no callers apart, so all share their tasks.
const PEERS_CALLER: &str = "peers";
/// OpenClaw itself, when it delegates.
const OWN_CALLER: &str = "openclaw";
pub(crate) const OWN_TOKEN_FILE: &str = "openclaw.token";
const DEFAULT_PORT: u16 = 18800;

pub(crate) struct Translation {
    pub(crate) config: toml::Table,
    /// What is not carried over, or acts otherwise.
    pub(crate) notes: Vec<String>,
    pub(crate) tasks_dir: Option<PathBuf>,
}

/// `host` is the whole of `openclaw.json`, and `aliases` of `a2a-peers.json`.
pub(crate) fn translate(host: &Value, aliases: &Value) -> anyhow::Result<Translation> {
    let entry = host.pointer("/plugins/entries/a2a-gateway").context(
        "there is no plugins.entries.a2a-gateway in it; if $include brings that in, put it here",
    )?;
    let mut old = Settings::new(entry["config"].clone());
    let agent = agent(&mut old, &host["gateway"]);
    let peers::Peers { agents, rules, names, .. } =
        peers::translate(&mut old, agent["name"].as_str().unwrap_or_default());
    let (server, admin) = listeners(&mut old)?;
    let (callers, is_open) = callers(&mut old);
    let hosts = allowed_hosts(&mut old);
    let max_file = old.number("security.maxInlineFileSizeBytes");
    let breaker =
        |old: &mut Settings, key: &str| old.number(&format!("resilience.circuitBreaker.{key}"));
    let is_exposed = old.flag("observability.exposeMetricsEndpoint").unwrap_or(true);
    let metrics_path = old
        .text("observability.metricsPath")
        .map(|path| format!("/{}", path.trim_start_matches('/')));

    let mut config = json!({
        "server": server,
        "card": {
            "name": old.text("agentCard.name").unwrap_or("OpenClaw A2A Gateway".into()),
            "description": old.text("agentCard.description").unwrap_or("A2A bridge for OpenClaw agents".into()),
        },
        "admin": admin,
        "discovery": discovery(&mut old, &server),
        "routing": {
            "affinity": affinity(&mut old),
            "rules": rules,
        },
        "breaker": {
            "soft_threshold": breaker(&mut old, "softThreshold"),
            "failure_threshold": breaker(&mut old, "failureThreshold"),
            "desensitized_capacity": breaker(&mut old, "desensitizedCapacity"),
            "reset_timeout": old.duration("resilience.circuitBreaker.resetTimeoutMs", 1),
            "recovery_rate": breaker(&mut old, "recoveryRateConstant"),
        },
        "retry": { "max_attempts": old.count("resilience.retry.maxRetries").map(|retries| retries + 1) },
        "tasks": {
            "ttl": old.duration("storage.taskTtlHours", 3_600_000),
            "sweep_interval": old.duration("storage.cleanupIntervalMinutes", 60_000),
        },
        "limits": {
            "max_file_size": max_file,
            "max_body_size": max_file.as_ref().and_then(|it| it.as_u64()).map(|bytes| (bytes * 7).div_ceil(5) + (1 << 20)),
        },
        "outbound": { "files": hosts, "webhooks": hosts },
        "plugin": {
            "metrics_path": if is_exposed { metrics_path } else { Some(String::new()) },
            "metrics_auth": old.text("observability.metricsAuth").filter(|it| it == "bearer").unwrap_or("none".into()),
            "grpc_in_card": true,
            "peers": names,
        },
        "log": { "format": old.flag("observability.structuredLogs").map(|is_on| if is_on { "json" } else { "text" }) },
        "callers": callers,
        "agents": ([agent].into_iter().chain(agents).collect::<Vec<_>>()),
        "aliases": peers::aliases(aliases, &mut old),
    });
    config["server"]["anonymous"] = is_open.then_some(true).into();
    config["server"]["media_types"] = old.texts("security.allowedMimeTypes").into();
    if host.pointer("/hooks/token").is_some() {
        old.note("hooks.token is not used: a failed turn is not handed to the agent again by /hooks/wake");
    }
    let tasks_dir = old.text("storage.tasksDir").map(|folder| {
        match (folder.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => folder.into(),
        }
    });
    Ok(Translation {
        config: toml::Table::try_from(settings::without_empties(config))?,
        notes: old.finish(),
        tasks_dir,
    })
}

/// A curve that was tuned in part keeps the plugin's defaults for the rest, which are not a node's.
fn affinity(old: &mut Settings) -> Option<Value> {
    let mut is_tuned = false;
    let mut number = |key: &str, default: f64| {
        let number = old.number(&format!("routing.affinity.{key}"));
        is_tuned |= number.is_some();
        number.map_or(default.into(), Value::Number)
    };
    let affinity = json!({
        "hill_coefficient": number("hillCoefficient", 1.0),
        "kd": number("kd", 0.5),
        "weights": {
            "skills": number("weights.skills", 0.4),
            "tags": number("weights.tags", 0.3),
            "pattern": number("weights.pattern", 0.2),
            "success_rate": number("weights.successRate", 0.1),
        },
    });
    is_tuned.then_some(affinity)
}

fn listeners(old: &mut Settings) -> anyhow::Result<(Value, Value)> {
    let host = old.text("server.host").unwrap_or("0.0.0.0".into());
    let ip =
        if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse::<IpAddr>() };
    let ip = ip.with_context(|| format!("server.host is {host:?}; make it an IP address"))?;
    let port = old
        .count("server.port")
        .map_or(Ok(DEFAULT_PORT), u16::try_from)
        .ok()
        .filter(|port| *port < u16::MAX - 1)
        .context("server.port is too high")?;
    let url = old
        .text("agentCard.url")
        .map(|url| url.parse::<url::Url>())
        .transpose()
        .context("agentCard.url")?;
    let is_proxied = old.flag("agentCard.grpcProxy") == Some(true);
    let server = json!({
        "listen": SocketAddr::new(ip, port),
        "grpc_listen": SocketAddr::new(ip, port + 1),
        "public_url": url.as_ref().map(|url| url.as_str().trim_end_matches('/').trim_end_matches("/a2a/jsonrpc")),
        "grpc_public_address": url.as_ref().filter(|_| is_proxied).and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))),
    });
    Ok((
        server,
        json!({ "listen": (port != DEFAULT_PORT).then(|| format!("127.0.0.1:{}", port + 2)) }),
    ))
}

/// And whether anyone may call.
fn callers(old: &mut Settings) -> (Vec<Value>, bool) {
    let is_open = old.text("security.inboundAuth").is_none_or(|auth| auth != "bearer");
    let listed = old.take("security.tokens").as_array().cloned().unwrap_or_default();
    let tokens: Vec<_> = [old.take("security.token")]
        .iter()
        .chain(&listed)
        .filter_map(|it| old.secret("security.token", it))
        .collect();
    let mut callers = vec![json!({ "name": OWN_CALLER, "token": { "file": OWN_TOKEN_FILE } })];
    if is_open {
        old.note("security.inboundAuth is none, so anyone who reaches the port can use the agent; add [[callers]], and remove server.anonymous");
    } else if tokens.is_empty() {
        old.note("security.inboundAuth is bearer with no token, which let everyone in; the node lets no peer in until you add [[callers]]");
    } else {
        callers.push(json!({ "name": PEERS_CALLER, "tokens": tokens }));
    }
    (callers, is_open)
}

fn agent(old: &mut Settings, gateway: &Value) -> Value {
    // The plugin's schema offers "default", which OpenClaw refuses.
    let id =
        old.text("routing.defaultAgentId").filter(|id| id != "default").unwrap_or("main".into());
    let skill = |(number, skill): (usize, &Value)| {
        let name = skill.as_str().or(skill["name"].as_str())?;
        let id = skill["id"].as_str().map_or_else(|| format!("skill-{number}"), Into::into);
        Some(json!({ "id": id, "name": name, "description": skill["description"] }))
    };
    let skills: Vec<_> = (1..)
        .zip(old.take("agentCard.skills").as_array().into_iter().flatten())
        .filter_map(skill)
        .collect();
    let scheme = if gateway["tls"]["enabled"] == true { "wss" } else { "ws" };
    let port = gateway["port"].as_u64().unwrap_or(18789);
    let token = old.secret("gateway.auth.token", &gateway["auth"]["token"]);
    let password = old.secret("gateway.auth.password", &gateway["auth"]["password"]);
    let needs_token = token.is_none() && password.is_none() && gateway["auth"]["mode"] != "none";
    if needs_token {
        old.note("gateway.auth has no token, so the node reads OPENCLAW_GATEWAY_TOKEN");
    }
    old.note("callers can select any of OpenClaw's agents and share its sessions, as before; see agent_ids and legacy_session_keys");
    json!({
        "name": agent_name(&id),
        "kind": "openclaw",
        "url": format!("{scheme}://127.0.0.1:{port}"),
        "token": if needs_token { Some(json!({ "env": "OPENCLAW_GATEWAY_TOKEN" })) } else { token },
        "password": password,
        "agent_id": id,
        "agent_ids": ["*"],
        "legacy_session_keys": true,
        "max_concurrent": old.count("limits.maxConcurrentTasks").unwrap_or(4).max(1),
        "max_queued": old.count("limits.maxQueuedTasks").unwrap_or(100),
        "deadline": old.duration("timeouts.agentResponseTimeoutMs", 1),
        "saturation": { "km": old.number("limits.saturation.km"), "base_delay": old.duration("limits.saturation.baseDelayMs", 1) },
        "skills": skills,
    })
}

/// To the plugin, `*.example.com` is `example.com` too.
fn allowed_hosts(old: &mut Settings) -> Vec<String> {
    let listed = old.texts("security.fileUriAllowlist").into_iter();
    listed
        .flat_map(|host| [host.strip_prefix("*.").map(Into::into), Some(host)])
        .flatten()
        .collect()
}

fn discovery(old: &mut Settings, server: &Value) -> Value {
    let is_loopback = server["listen"]
        .as_str()
        .and_then(|it| it.parse::<SocketAddr>().ok())
        .is_some_and(|it| it.ip().is_loopback());
    let browses = old.flag("discovery.enabled") == Some(true);
    let advertises = old.flag("advertise.enabled") == Some(true);
    let domain = old
        .text("discovery.serviceName")
        .filter(|name| !name.trim_end_matches('.').ends_with(".local"));
    if browses {
        old.note(
            "discovered agents are listed, and are called only if outbound.agents covers them",
        );
    }
    if advertises && is_loopback {
        old.note("advertise.enabled is not carried over, because server.host is loopback");
    }
    let refresh = old.duration("discovery.refreshIntervalMs", 1);
    json!({
        "mdns": (browses && domain.is_none()).then_some(true),
        "domain": domain.filter(|_| browses),
        "share": browses.then_some(false),
        "advertise": (advertises && !is_loopback).then_some(true),
        "activate": old.count("discovery.quorum.activateThreshold"),
        "deactivate": old.count("discovery.quorum.deactivateThreshold"),
        "explore_interval": old.duration("discovery.quorum.exploreIntervalMs", 1).or(refresh),
        "stable_interval": old.duration("discovery.quorum.stableIntervalMs", 1),
    })
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn plugin_configs() {
        let sample = r#"{"gateway":{"port":1},"plugins":{"entries":{"a2a-gateway":{"config":{
    "server":{"host":"0.0.0.0","port":18800},"security":{"inboundAuth":"bearer","token":"t"},
    "peers":[{"name":"B","agentCardUrl":"http://b/"}],"timeouts":{"agentResponseTimeoutMs":5},
    "routing":{"rules":[{"name":"r","match":{"pattern":"x"},"target":{"peer":"B"}}]}}}}}}"#;
        a2a_mesh_fuzz::target!([sample], |bytes| {
            _ = serde_json::from_slice(bytes).map(|host: Value| translate(&host, &host));
        });
    }
}
