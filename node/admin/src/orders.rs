//! What one node's admin listener asks of other nodes for its operator, and how they answer.
//!
//! Only a core node may give an order. An invited node's answer is believed about that node alone.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_audit as audit;
use a2a_mesh_network::{Operated, is_called};
use a2a_mesh_proto::{NodeId, json};
use a2a_mesh_store::{Copies, Search};
use axum::Json;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::StatusCode;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Admin, Refusal, refusal};

/// The header of a list that names the nodes whose part it lacks.
pub const UNANSWERED: &str = "a2a-mesh-unanswered";
/// So that a proxy's buffer for headers, which may be 4 kB, holds them.
const MAX_NAMED: usize = 40;
/// A node that takes longer over a question has not answered.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);

/// Its serde form is part of the wire.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Order {
    Metrics,
    Search {
        search: Search,
        only_stuck: bool,
    },
    Tasks(Vec<String>),
    Timeline(String),
    /// How many turns are ahead of each of these in their agents' queues.
    Places(Vec<String>),
    Counts(Copies),
    Cancel {
        id: String,
        owner: String,
        operator: String,
    },
    GiveUp {
        id: String,
        operator: String,
    },
    Audit {
        filter: audit::Filter,
        count: usize,
    },
    Problems,
    Invites,
    /// The open invites for this name.
    Withdraw(String),
    Tokens,
    Settings,
    Doctor,
    Drain {
        is_drained: bool,
        operator: String,
    },
}

/// A node that is asked.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) node: NodeId,
    pub(super) name: String,
    pub(super) is_core: bool,
    pub(super) is_up: bool,
    /// Zero unless it shares one.
    pub(super) store: u64,
}

/// What several nodes have said.
pub(super) struct Answers<T> {
    pub(super) given: Vec<(Source, T)>,
    pub(super) silent: Vec<Source>,
}

impl<T> Answers<T> {
    /// An empty list would be no answer at all.
    pub(super) fn unless_none(self) -> Result<Self, Refusal> {
        if self.given.is_empty() && !self.silent.is_empty() {
            let why = format!("no node could read its store: {}", names(&self.silent));
            return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, why));
        }
        Ok(self)
    }
}

#[async_trait::async_trait]
impl Operated for Admin {
    async fn operate(self: Arc<Self>, from: NodeId, order: &[u8]) -> String {
        match serde_json::from_slice(order) {
            Ok(order) => self.carry_out(from, &order).await,
            Err(_) => answer::<()>(Err("it runs a release that does not know this order".into())),
        }
    }
}

fn answer<T: Serialize>(result: Result<T, String>) -> String {
    json::encode(&result)
}

impl Admin {
    async fn carry_out(&self, from: NodeId, order: &Order) -> String {
        match order {
            Order::Metrics => answer(Ok(self.metrics().await)),
            Order::Search { search, only_stuck } => {
                answer(self.search_here(search, *only_stuck).await)
            }
            Order::Tasks(ids) => answer(self.tasks_here(ids).await),
            Order::Timeline(id) => answer(self.timeline_here(id).await),
            Order::Places(ids) => answer(Ok(self.places_here(ids))),
            Order::Counts(copies) => answer(self.counts_here(copies).await),
            Order::Cancel { id, owner, operator } => {
                answer(self.cancel_here(id, owner, (from, operator)).await)
            }
            Order::GiveUp { id, operator } => answer(self.give_up_here(id, (from, operator)).await),
            Order::Audit { filter, count } => answer(self.audit_here(filter, *count).await),
            Order::Problems => answer(Ok(self.problems_here())),
            Order::Invites => answer(self.invites_here().await),
            Order::Withdraw(name) => answer(self.withdraw_here(name).await),
            Order::Tokens => answer(Ok(self.tokens_here())),
            Order::Settings => answer(Ok(self.settings_here())),
            Order::Doctor => answer(self.host.doctor().await),
            Order::Drain { is_drained, operator } => {
                answer(self.drain_here(*is_drained, (from, operator)))
            }
        }
    }

    /// Has `node`, which may be this one, carry out `order`.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        order: &Order,
        patience: Duration,
    ) -> Result<T, String> {
        let directory = &self.service.directory;
        let ask = async {
            if node == self.service.node {
                return Ok(Box::pin(self.carry_out(node, order)).await.into());
            } else if !directory.is_up(node) {
                return Err("it is down".to_owned());
            }
            let answer =
                async { directory.session(node).await?.operate(json::encode(order).into()).await };
            answer.await.map_err(|error| error.to_string())
        };
        let answer = timeout(patience, ask).await.map_err(|_| "it does not answer")??;
        serde_json::from_slice(&answer)
            .map_err(|error| format!("its answer cannot be read: {error}"))?
    }

    pub(super) async fn ask_each<T: DeserializeOwned>(
        &self,
        orders: impl IntoIterator<Item = (Source, &Order)>,
    ) -> Answers<T> {
        let mut asking = FuturesUnordered::new();
        for (source, order) in orders {
            asking.push(async move { (self.ask(source.node, order, PATIENCE).await, source) });
        }
        let mut answers = Answers { given: Vec::new(), silent: Vec::new() };
        while let Some((answer, mut source)) = asking.next().await {
            match answer {
                Ok(answer) => answers.given.push((source, answer)),
                Err(problem) => {
                    // Any other node says so in its own log.
                    if source.node == self.service.node {
                        tracing::warn!(problem, "cannot answer an operator's question");
                        source.name = format!("{} ({problem:.200})", source.name);
                    }
                    answers.silent.push(source);
                }
            }
        }
        answers
    }

    pub(super) async fn ask_all<T: DeserializeOwned>(
        &self,
        sources: Vec<Source>,
        order: &Order,
    ) -> Answers<T> {
        self.ask_each(Vec::from_iter(sources.into_iter().map(|it| (it, order)))).await
    }

    /// This node, and then every other that takes its orders.
    pub(super) fn sources(&self) -> Vec<Source> {
        let own = Source {
            node: self.service.node,
            name: self.settings.node_name.clone(),
            is_core: self.is_core(),
            is_up: true,
            store: self.store.clone().for_service().id(),
        };
        let membership = self.service.directory.membership();
        let members = membership.members().map(|it| Source {
            node: it.node(),
            name: it.verified.record.name.clone(),
            is_core: it.verified.is_core,
            is_up: it.is_up(),
            store: it.verified.record.store,
        });
        let left_out = membership.left_out().map(|(node, it)| Source {
            node,
            name: it.name.clone(),
            is_core: false,
            is_up: false,
            store: 0,
        });
        [own].into_iter().chain(members.chain(left_out).filter(|_| self.is_core())).collect()
    }

    /// One of them for each store.
    pub(super) fn stores(&self) -> Vec<Source> {
        let sources = self.sources().into_iter().sorted_by_key(|it| !it.is_up);
        sources.unique_by(|it| if it.store == 0 { Ok(it.node) } else { Err(it.store) }).collect()
    }

    /// The node with this name, id or key. One that is up goes before a namesake that is not.
    pub(super) fn named(&self, word: &str) -> Result<Source, Refusal> {
        let named = self.sources().into_iter().filter(|it| is_called(it.node, &it.name, word));
        match &named.max_set_by_key(|it| it.is_up)[..] {
            [source] => Ok(source.clone()),
            [] if self.is_core() => Err(refusal(
                StatusCode::NOT_FOUND,
                format_args!("no node named {word:.70} is known here"),
            )),
            [] => Err(refusal(
                StatusCode::FORBIDDEN,
                "an invited node can be asked only about itself; ask a core node",
            )),
            several => {
                let ids = several.iter().map(|it| it.node).join(", ");
                Err(refusal(
                    StatusCode::CONFLICT,
                    format_args!("several nodes are named {word}; give one of their ids: {ids}"),
                ))
            }
        }
    }

    /// Notes an order that has come from another node. That node has noted its own.
    pub(super) fn note_order(
        &self,
        entry: audit::Entry,
        (from, operator): (NodeId, &str),
        is_done: bool,
    ) {
        if from != self.service.node {
            let source = format!("node {}", self.audit.name_of(from));
            self.audit
                .administered(audit::Entry { source, operator: operator.into(), ..entry }, is_done);
        }
    }
}

pub(super) fn names(sources: &[Source]) -> String {
    let named = sources.iter().map(|it| &it.name).sorted().take(MAX_NAMED).join(", ");
    match sources.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// An answer that lacks what the `silent` nodes have.
pub(super) fn lacking(body: impl Serialize, silent: &[Source]) -> Response {
    let mut response = Json(body).into_response();
    if !silent.is_empty() {
        let names = names(silent).escape_default().to_string();
        response.headers_mut().extend(
            names.try_into().ok().map(|it| (http::HeaderName::from_static(UNANSWERED), it)),
        );
    }
    response
}
