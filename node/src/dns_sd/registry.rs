//! Turns what the sources find into agents of this node.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_mesh_actors::discovery::Poller;
use a2a_mesh_backends::Backends;
use a2a_mesh_common::guard::Guard;
use a2a_mesh_common::http_client::redacted;
use a2a_mesh_common::settings::names::agent_name;
use async_trait::async_trait;
use tokio::sync::Mutex;
use url::Url;

use super::{Service, Source};

/// The polls in a row that may miss a service before it is dropped. Multicast gets lost.
const MAX_MISSES: u8 = 3;

pub(crate) struct Registry {
    /// Whether other nodes are told of the agents that it finds.
    share: bool,
    backends: Backends,
    service: Arc<a2a_mesh_actors::service::Service>,
    guard: Guard,
    state: Mutex<State>,
    /// The names that are listed and not called, each with the reason.
    refused: parking_lot::Mutex<Vec<(String, String)>>,
}

#[derive(Default)]
struct State {
    /// By source, with the misses of each.
    seen: BTreeMap<(&'static str, Service), u8>,
    adopted: BTreeMap<String, Url>,
}

impl Registry {
    pub(crate) fn new(
        share: bool,
        backends: Backends,
        service: Arc<a2a_mesh_actors::service::Service>,
        guard: Guard,
    ) -> Arc<Self> {
        Arc::new(Self {
            share,
            backends,
            service,
            guard,
            state: Mutex::default(),
            refused: Default::default(),
        })
    }

    pub(crate) fn refused(&self) -> Vec<(String, String)> {
        self.refused.lock().clone()
    }

    async fn update(&self, source: &'static str, found: Vec<Service>) -> anyhow::Result<()> {
        let State { seen, adopted } = &mut *self.state.lock().await;
        seen.iter_mut().filter(|((it, _), _)| *it == source).for_each(|(_, misses)| *misses += 1);
        seen.extend(found.into_iter().filter(|it| !self.is_member(it)).map(|it| ((source, it), 0)));
        seen.retain(|_, misses| *misses < MAX_MISSES);

        let mut wanted = BTreeMap::new();
        let mut refused = Vec::new();
        let mut services: Vec<_> =
            seen.keys().map(|(_, it)| (agent_name(&it.name), &it.card_url)).collect();
        // A newcomer cannot take the name of an agent that is in use.
        services.sort_by_key(|(name, url)| adopted.get(name) != Some(url));
        for (name, url) in services {
            let problem = match self.guard.check(url.as_str()).await {
                Err(why) => why.to_string(),
                Ok(_) if self.is_configured(&name) => "a configured agent has its name".into(),
                Ok(url) if *wanted.entry(name.clone()).or_insert(url.clone()) == url => continue,
                Ok(_) => "another discovered agent has its name".into(),
            };
            refused.push((name, format!("discovered at {}, but {problem}", redacted(url))));
        }
        *self.refused.lock() = refused;
        if adopted.keys().any(|name| !wanted.contains_key(name)) {
            self.service
                .catalog
                .remove(|agent| agent.discovered && !wanted.contains_key(&agent.name));
        }
        for (name, url) in wanted.iter().filter(|(name, url)| adopted.get(*name) != Some(url)) {
            self.service.add_agent(self.backends.discovered(name, url, self.share)?);
        }
        *adopted = wanted;
        Ok(())
    }

    fn is_member(&self, service: &Service) -> bool {
        let membership = self.service.directory.membership();
        let mut nodes = membership.members().map(|member| member.node()).chain([self.service.node]);
        nodes.any(|node| Some(node.short()) == service.node)
    }

    /// Anyone on a network can advertise any name, and must not become a replica of a real agent.
    fn is_configured(&self, name: &str) -> bool {
        let is_local = self.service.catalog.agent(name).is_some_and(|it| !it.settings.discovered);
        let membership = self.service.directory.membership();
        is_local || membership.replicas().any(|it| it.agent.name == name && !it.agent.discovered)
    }
}

pub(crate) struct Browser<S>(pub(crate) S, pub(crate) Arc<Registry>);

#[async_trait]
impl<S: Source> Poller for Browser<S> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    async fn poll(&self) -> Result<(), String> {
        self.1
            .update(self.0.name(), self.0.browse().await?)
            .await
            .map_err(|error| error.to_string())
    }
}
