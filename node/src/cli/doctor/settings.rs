//! Settings that have not taken effect, that core nodes disagree on, or that belong to a change of the secret.

use std::collections::{BTreeMap, BTreeSet};

use a2a_mesh_admin::{NodeEntry, Pending, SettingsEntry};

use super::Finding;
use crate::cli::admin_api;
use crate::config::Config;

const LEG: &str = "settings";

pub(super) async fn examine(config: &Config, nodes: &[NodeEntry]) -> Vec<Finding> {
    let entries =
        match admin_api::Args::default().gather::<SettingsEntry>(config, "api/settings", &()).await
        {
            // The check of the peers names those that are down.
            Ok((entries, _)) => entries,
            Err(error) => return vec![Finding::warning(LEG, format!("not checked: {error}"))],
        };
    let problems = entries.iter().flat_map(pending).chain(differences(&entries));
    let mut findings = Vec::from_iter(problems.map(|it| Finding::warning(LEG, it)));
    if findings.is_empty() {
        let others =
            if entries.len() > 1 { ", and the core nodes that answered agree" } else { "" };
        findings
            .push(Finding::of(LEG, Ok(format!("the running node has those of its file{others}"))));
    }
    if config.mesh.secret.is_some() {
        findings.extend(secret(&entries, nodes).map(|it| Finding::warning("mesh secret", it)));
    }
    findings
}

fn pending(SettingsEntry { node, pending, .. }: &SettingsEntry) -> Vec<String> {
    match pending {
        Err(problem) => vec![format!("{node} could not load its config now: {problem}")],
        Ok(Pending { for_restart, for_reload }) => {
            let tables =
                Vec::from_iter(for_restart.iter().map(|table| format!("[{table}]"))).join(", ");
            let restart = (!tables.is_empty())
                .then(|| format!("changes to {tables} on {node} wait for a restart"));
            let reload =
                for_reload.then(|| format!("changes on {node} wait for a reload; send it SIGHUP"));
            restart.into_iter().chain(reload).collect()
        }
    }
}

fn differences(entries: &[SettingsEntry]) -> Vec<String> {
    let settings = BTreeSet::from_iter(entries.iter().flat_map(|it| it.shared.keys()));
    let difference = |setting: &String| {
        let mut camps = BTreeMap::<_, Vec<&str>>::new();
        entries
            .iter()
            .for_each(|it| camps.entry(it.shared.get(setting)).or_default().push(&it.node));
        // Every core node should have these, and none need have each agent.
        let is_needed = ["caller ", "issuer ", "budget "].iter().any(|it| setting.starts_with(it));
        let lacking = camps.remove(&None).filter(|_| is_needed);
        let lacking = lacking.map(|nodes| format!("{setting} is missing on {}", nodes.join(", ")));
        let camps = Vec::from_iter(camps.into_values().map(|nodes| nodes.join(", ")));
        let differing = (camps.len() > 1)
            .then(|| format!("core nodes differ in {setting}: {}", camps.join(" against ")));
        lacking.into_iter().chain(differing)
    };
    settings.into_iter().flat_map(difference).collect()
}

fn secret(entries: &[SettingsEntry], nodes: &[NodeEntry]) -> Option<String> {
    let is_changing = entries.iter().any(|it| it.is_this_node && it.is_changing_secret);
    let old =
        Vec::from_iter(nodes.iter().filter(|it| it.old_secret).map(|it| &*it.name)).join(", ");
    match (is_changing, old.is_empty()) {
        (false, true) => None,
        (false, false) => Some(format!(
            "these nodes have missed its change: {old}; invite each again, or `forget` it"
        )),
        (true, false) => {
            Some(format!("it is being changed, and these nodes still have only the old one: {old}"))
        }
        (true, true) => Some(
            "every node has the new one; remove mesh.previous_secret, and restart each core node"
                .into(),
        ),
    }
}
