//! The plugin's peers, its rules for choosing one, and the scripts' aliases.

use std::collections::BTreeMap;

use a2a_mesh_actors::settings::Pattern;
use a2a_mesh_common::settings::names::{agent_name, check_label};
use serde_json::{Value, json};

use super::OWN_CALLER;
use super::settings::Settings;

#[derive(Default)]
pub(super) struct Peers {
    pub(super) agents: Vec<Value>,
    pub(super) rules: Vec<Value>,
    /// The agent that each peer has become.
    pub(super) names: BTreeMap<String, String>,
    /// The agent for each pair of a peer and an `agentId` that a rule names.
    selected: BTreeMap<(String, String), String>,
}

/// Only OpenClaw may use the peers. So the rules, which were for its sends, catch nobody else's.
pub(super) fn translate(old: &mut Settings, own_name: &str) -> Peers {
    let mut peers = Peers::default();
    let probe_interval = old.duration("resilience.healthCheck.intervalMs", 1);
    for (number, peer) in (1..).zip(old.take("peers").as_array().into_iter().flatten()) {
        let url = peer["agentCardUrl"].as_str().filter(|url| is_http(url));
        let Some((name, url)) = peer["name"].as_str().zip(url) else {
            old.note(format!(
                "peer {number} is not carried over: it needs a name and an http(s) agentCardUrl"
            ));
            continue;
        };
        let agent = peers.unused_name(name, own_name);
        let key = if peer["auth"]["type"] == "apiKey" { "api_key" } else { "token" };
        if agent != name.to_lowercase() {
            old.note(format!("peer {name} is listed as the agent {agent}"));
        }
        let token = old.secret(&format!("the token of peer {name}"), &peer["auth"]["token"]);
        peers.agents.push(json!({ "name": agent, "kind": "a2a", "card_url": url, key: token, "share": false, "allow": [OWN_CALLER], "probe_interval": probe_interval }));
        peers.names.entry(name.into()).or_insert(agent);
    }
    for (number, rule) in (1..).zip(old.take("routing.rules").as_array().into_iter().flatten()) {
        if let Err(why) = peers.add_rule(rule, own_name) {
            old.note(format!("rule {number} is not carried over: {why}"));
        }
    }
    peers
}

impl Peers {
    fn unused_name(&self, wanted: &str, own_name: &str) -> String {
        let base = format!("{:.56}", agent_name(wanted));
        let mut names =
            [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        names
            .find(|name| name != own_name && self.agents.iter().all(|agent| agent["name"] != *name))
            .unwrap_or_default()
    }

    /// A rule names an agent of the node, so each agent of a peer that one names becomes one.
    fn selecting(&mut self, peer: String, id: &str, own_name: &str) -> String {
        let key = (peer, id.to_owned());
        if let Some(name) = self.selected.get(&key) {
            return name.clone();
        }
        let name = self.unused_name(&format!("{}-{id}", key.0), own_name);
        let mut agent =
            self.agents.iter().find(|it| it["name"] == key.0).cloned().unwrap_or_default();
        agent["name"] = name.clone().into();
        agent["agent_id"] = id.into();
        self.agents.push(agent);
        self.selected.insert(key, name.clone());
        name
    }

    fn add_rule(&mut self, rule: &Value, own_name: &str) -> Result<(), String> {
        let target = &rule["target"];
        let criteria = &rule["match"];
        let mut agent = target["peer"]
            .as_str()
            .and_then(|peer| self.names.get(peer))
            .ok_or("its target is no peer")?
            .clone();
        criteria["pattern"]
            .as_str()
            .map(|pattern| Pattern::try_from(pattern.to_owned()))
            .transpose()?;
        if let Some(id) = target["agentId"].as_str() {
            agent = self.selecting(agent, id, own_name);
        }
        let pattern = &criteria["pattern"];
        let tags = &criteria["tags"];
        let skills = &criteria["skills"];
        self.rules.push(json!({ "name": rule["name"], "priority": rule["priority"], "pattern": pattern, "tags": tags, "skills": skills, "agent": agent }));
        Ok(())
    }
}

pub(super) fn aliases(file: &Value, old: &mut Settings) -> Vec<Value> {
    let mut aliases = Vec::new();
    for (name, alias) in file.as_object().into_iter().flatten() {
        let url = alias.as_str().or(alias["url"].as_str()).filter(|url| is_http(url));
        match check_label("its name", name).and(url.ok_or("it needs an http(s) URL".into())) {
            Ok(url) => aliases.push(json!({ "name": name, "url": url, "token": old.secret(&format!("the token of alias {name}"), &alias["token"]) })),
            Err(why) => old.note(format!("alias {name} is not carried over: {why}")),
        }
    }
    aliases
}

fn is_http(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}
