//! Finds and revalidates an agent's card, and makes its addresses usable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_common::http_client::{self, redacted};
use a2a_mesh_proto::a2a::{AgentCard, Interface};
use a2a_mesh_proto::{Binding, Version, card};
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use super::hosts::{is_local, is_unspecified};
use super::http::{Call, unless_busy};
use super::{Client, Discovery, Origin, Transport};

const CARD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CARD_BYTES: usize = 1 << 20;
const WELL_KNOWN: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

enum Miss {
    /// No other path on this host would do better.
    Unreachable(String),
    NoCard(String),
    /// A node has said why it has no such card.
    Refused(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct NoCard {
    why: String,
    pub is_unauthenticated: bool,
}

impl Client {
    /// Fetches the card, or confirms by its ETag that it is unchanged.
    pub async fn discover(&self) -> Result<Arc<Discovery>, NoCard> {
        let mut is_unauthenticated = false;
        let found = self.search(&mut is_unauthenticated).await;
        found.map_err(|why| NoCard { why, is_unauthenticated })
    }

    async fn search(&self, is_unauthenticated: &mut bool) -> Result<Arc<Discovery>, String> {
        let known = self.discovery.lock().clone();
        if let Some(pause) = self.pace.lock().pause(Instant::now()) {
            return known.ok_or_else(|| {
                format!("the agent has asked for a pause of {} s", pause.as_secs() + 1)
            });
        }
        let mut candidates = candidates(&self.settings.url);
        candidates.sort_by_key(|url| known.as_ref().is_none_or(|known| known.url != *url));
        let mut first_problem = None;
        for url in candidates {
            let shown = redacted(&url);
            let fetched = tokio::time::timeout(
                CARD_TIMEOUT,
                self.fetch(url, known.as_ref(), is_unauthenticated),
            )
            .await;
            match fetched.unwrap_or_else(|_| {
                Err(Miss::Unreachable(format!("no answer in {CARD_TIMEOUT:?}")))
            }) {
                Ok(found) => return Ok(self.discovery.lock().insert(found).clone()),
                Err(Miss::Unreachable(why)) => return Err(format!("cannot reach {shown}: {why}")),
                Err(Miss::Refused(why)) => return Err(why),
                Err(Miss::NoCard(why)) => {
                    _ = first_problem.get_or_insert(format!("no Agent Card at {shown}: {why}"))
                }
            }
        }
        Err(first_problem.unwrap_or_default())
    }

    async fn fetch(
        &self,
        url: Url,
        known: Option<&Arc<Discovery>>,
        is_unauthenticated: &mut bool,
    ) -> Result<Arc<Discovery>, Miss> {
        let known = known.filter(|known| known.url == url);
        let mut headers =
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        headers.extend(known.and_then(|known| Some((IF_NONE_MATCH, known.etag.clone()?))));
        let call = Call {
            method: Method::GET,
            url: url.clone(),
            headers,
            body: None,
            purpose: Default::default(),
        };
        let response = self
            .send(&self.web, call)
            .await
            .map_err(|error| Miss::Unreachable(error.to_string()))?;
        *is_unauthenticated |= response.status() == StatusCode::UNAUTHORIZED;
        let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
        let response = match unless_busy(response).await.map_err(|error| self.paced(error, false)) {
            Ok(response) => response,
            // An agent that limits its rate is well.
            Err(error) => {
                return known
                    .filter(|_| is_limited)
                    .cloned()
                    .ok_or(Miss::Unreachable(error.to_string()));
            }
        };
        let status = response.status();
        let etag = response.headers().get(ETAG).cloned();
        let text = http_client::read(response, MAX_CARD_BYTES)
            .await
            .map_err(|error| Miss::NoCard(error.to_string()))?;
        if let Some(known) = known.filter(|_| status == StatusCode::NOT_MODIFIED) {
            return Ok(known.clone());
        } else if !status.is_success() {
            let said = serde_json::from_slice::<serde_json::Value>(&text).unwrap_or_default();
            return Err(match said["error"]["message"].as_str() {
                Some(message) if said["error"]["details"][0]["domain"] == "a2a-mesh" => {
                    Miss::Refused(message.into())
                }
                message => Miss::NoCard(message.map_or(status.to_string(), Into::into)),
            });
        }
        let mut card = card::read(&text).map_err(|error| Miss::NoCard(error.message))?;
        card.capabilities.streaming =
            self.settings.streaming.unwrap_or(card.capabilities.streaming);
        let mut transports = transports(&card, &url);
        if self.settings.origin == Origin::Node {
            let base = self.settings.url.as_str().trim_end_matches('/');
            let direct = format!("{}/a2a/jsonrpc", base.strip_suffix("/a2a/grpc").unwrap_or(base));
            if !transports.iter().any(|transport| transport.url.as_str() == direct) {
                transports.truncate(1);
                transports
                    .iter_mut()
                    .zip(direct.parse())
                    .for_each(|(transport, url)| transport.url = url);
            }
        }
        let transports = with_versions(transports, self.settings.protocol);
        let histories = match known.filter(|known| known.transports == transports) {
            Some(known) => known.histories.lock().clone(),
            None => vec![Default::default(); transports.len()],
        };
        let key_place = card::key_place(&text);
        Ok(Arc::new(Discovery {
            url,
            text,
            card,
            transports,
            key_place,
            etag,
            histories: histories.into(),
        }))
    }
}

/// Users give the card's URL, the agent's base URL or its endpoint.
fn candidates(given: &Url) -> Vec<Url> {
    let under = |base: &str| {
        WELL_KNOWN.map(|name| {
            let mut url = given.clone();
            url.set_path(&format!("{base}{name}"));
            url
        })
    };
    let path = given.path().trim_end_matches('/');
    match WELL_KNOWN.iter().find_map(|name| path.strip_suffix(name)) {
        Some(base) => [given.clone()]
            .into_iter()
            .chain(under(base).into_iter().filter(|url| url != given))
            .collect(),
        None if path.ends_with(".json") => vec![given.clone()],
        None => {
            let endpoint_of =
                ["/a2a/jsonrpc", "/a2a/rest"].iter().find_map(|it| path.strip_suffix(it));
            under(endpoint_of.unwrap_or(path)).into_iter().chain([given.clone()]).collect()
        }
    }
}

/// In the order in which untried ones are tried.
fn transports(card: &AgentCard, card_url: &Url) -> Vec<Transport> {
    let base = card_url.path().split("/.well-known/").next().unwrap_or_default();
    let query = card_url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let implied = [Interface {
        url: format!("/{}{query}", base.trim_start_matches('/')),
        protocol_binding: Binding::JsonRpc.name().into(),
        protocol_version: "0.3".into(),
        ..Interface::default()
    }];
    let named = &card.supported_interfaces;
    let transport = |interface: &Interface| {
        let (version, binding) = interface.protocol()?;
        let url = address(&interface.url, binding, card_url)?;
        Some(Transport { version, binding, url, tenant: interface.tenant.clone(), is_guess: false })
    };
    let mut transports: Vec<_> =
        if named.is_empty() { &implied[..] } else { named }.iter().filter_map(transport).collect();
    transports.sort_by_key(|transport| (transport.version, transport.binding));
    transports
}

/// Cards often state the wrong version. Unless `stated` settles it, the other one is a last resort.
fn with_versions(mut listed: Vec<Transport>, stated: Option<Version>) -> Vec<Transport> {
    if let Some(version) = stated {
        if listed.iter().any(|it| it.version == version) {
            listed.retain(|it| it.version == version);
        }
        listed.iter_mut().for_each(|it| it.version = version);
        return listed;
    }
    let other = |it: &Transport| {
        let version = if it.version == Version::V1 { Version::V03 } else { Version::V1 };
        Transport { version, ..it.clone() }
    };
    let guesses: Vec<_> = listed.iter().map(other).filter(|it| !listed.contains(it)).collect();
    listed.extend(guesses.into_iter().map(|it| Transport { is_guess: true, ..it }));
    listed
}

fn address(given: &str, binding: Binding, card_url: &Url) -> Option<Url> {
    let has_host = binding == Binding::Grpc || given.split('/').next()?.contains(['.', ':']);
    let mut url = match given.split_once("://") {
        Some(("grpc", rest)) => Url::parse(&format!("http://{rest}")),
        Some(("grpcs", rest)) => Url::parse(&format!("https://{rest}")),
        None if has_host && given.ends_with(":443") => Url::parse(&format!("https://{given}")),
        None if has_host && !given.starts_with('.') => {
            Url::parse(&format!("{}://{given}", card_url.scheme()))
        }
        _ => card_url.join(given),
    }
    .ok()?;
    // An agent in a container or on another machine often names the address that it listens on.
    if is_local(&url) && (!is_local(card_url) || is_unspecified(&url)) {
        url.set_host(card_url.host_str()).ok()?;
    }
    matches!(url.scheme(), "http" | "https").then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sloppy_addresses_lead_to_the_agent() {
        let card_url = "http://box.example:9000/inner/.well-known/agent.json".parse().unwrap();
        let cases = [
            ("http://0.0.0.0:9000/rpc", Binding::JsonRpc, "http://box.example:9000/rpc"),
            ("http://localhost:9001", Binding::Rest, "http://box.example:9001/"),
            ("/inner/rpc", Binding::JsonRpc, "http://box.example:9000/inner/rpc"),
            ("box.example:9000/rpc", Binding::JsonRpc, "http://box.example:9000/rpc"),
            ("localhost:50051", Binding::Grpc, "http://box.example:50051/"),
            ("rpc.example:443", Binding::Grpc, "https://rpc.example/"),
            ("grpc://rpc.example:1", Binding::Grpc, "http://rpc.example:1/"),
        ];
        for (given, binding, usable) in cases {
            assert_eq!(address(given, binding, &card_url).unwrap().as_str(), usable);
        }
        assert_eq!(address("file:///etc/passwd", Binding::JsonRpc, &card_url), None);
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn addresses_in_cards() {
        let card_url: Url = "https://a.example/b/.well-known/agent-card.json".parse().unwrap();
        a2a_mesh_fuzz::target!(["http://0.0.0.0:80/rpc", "localhost:50051", "/a2a"], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            for binding in Binding::ALL {
                _ = address(&text, binding, &card_url).map(|url| candidates(&url));
            }
        });
    }
}
