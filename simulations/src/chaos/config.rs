//! The config file of one real node. Its secrets are no secrets: only the run can reach its network.

use std::collections::BTreeSet;

use toml::{Table, Value, toml};

use super::database::Database;
use super::network::{RUNNER, own_address, public_address, side_address};
use crate::callers::STRANGER;
use crate::plan::Plan;
use crate::scenario::lay_over;

pub(super) const A2A_PORT: u16 = 18800;
pub(super) const ADMIN_PORT: u16 = 18802;
pub(super) const ADMIN_TOKEN: &str = "the-admin-token-of-a-chaos-run";

pub(super) fn token_of(caller: &str) -> String {
    format!("the-chaos-run-token-of-{caller}")
}

pub(super) fn of(plan: &Plan, node: usize, agents_port: u16) -> String {
    let host = &plan.hosts[node];
    let endpoints = |ip| [format!("/ip4/{ip}/udp/18803/quic-v1"), format!("/ip4/{ip}/tcp/18803")];
    let listen = endpoints(own_address(plan, node)).to_vec();
    let seeds: Vec<_> =
        plan.seeds().map(|seed| endpoints(public_address(seed))[0].clone()).collect();
    let callers = plan.scenario.workloads.values().flat_map(|it| &it.callers).map(String::as_str);
    let caller = |name: &str| toml! { name = name token = (token_of(name)) };
    let callers: Vec<_> =
        BTreeSet::from_iter(callers.chain([STRANGER])).into_iter().map(caller).collect();
    let agents: Vec<_> =
        host.agents.iter().map(|name| agent(plan, node, name, agents_port)).collect();
    let mut config = toml! {
        callers = callers
        agents = agents

        [node]
        name = (host.name.clone())
        zone = (host.zone_name.clone())

        [server]
        listen = (format!("{}:{A2A_PORT}", side_address(node)))

        [admin]
        listen = (format!("{}:{ADMIN_PORT}", side_address(node)))
        token = ADMIN_TOKEN

        [outbound]
        webhooks = [(RUNNER.to_string())]

        [mesh]
        listen = listen
        bootstrap = seeds
        mdns = false
        behind_nat = (host.is_behind_nat())
    };
    if !host.zone.invited {
        lay_over(&mut config, toml! { mesh.secret = ("c4a05".repeat(13)[..64].to_owned()) });
    }
    if plan.shares_store(node) {
        lay_over(&mut config, toml! { store.url = (Database::url()) });
    }
    lay_over(&mut config, plan.scenario.config.clone());
    config.to_string()
}

fn agent(plan: &Plan, node: usize, name: &str, port: u16) -> Table {
    let agent = plan.agent(name);
    let node = plan.agent_host(node, name);
    let mut table = toml! {
        name = name
        kind = "a2a"
        card_url = (format!("http://{RUNNER}:{port}/{node}/{name}/.well-known/agent-card.json"))
        skills = (agent.skills.clone())
        idempotent = (agent.idempotent)
        max_concurrent = (agent.max_concurrent as i64)
        max_queued = (agent.max_queued as i64)
        deadline = (format!("{}ms", plan.deadline(name).as_millis()))
    };
    table.extend(plan.allow().map(|entries| ("allow".into(), entries.into())));
    if let Some(saturation) = &agent.saturation {
        let base_delay = format!("{}ms", saturation.base_delay.as_millis());
        table.insert(
            "saturation".into(),
            Value::Table(toml! { base_delay = base_delay km = (saturation.km) }),
        );
    }
    table
}
