//! Serves Agent Cards: this node's addresses, signed, with cache headers.

use std::time::SystemTime;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_common::source::method_and_path;
use a2a_mesh_proto::a2a::{AgentCard, Interface, Skill};
use a2a_mesh_proto::{Binding, TaskId, Version, card, json};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, ETAG, LAST_MODIFIED, VARY};
use http::request::Parts;
use sha2::{Digest, Sha256};
use url::Url;

use super::{Frontend, header, is_from_go, json_response, paths, rest, stated_version};

#[derive(Clone, Copy)]
pub(super) struct CardForm {
    /// It has nothing of A2A 0.3 in it.
    pub(super) is_pure: bool,
    /// Google's ADK refuses a card with a gRPC address, which is no URL, so the usual one has none.
    pub(super) has_grpc: bool,
}

impl Frontend {
    pub(super) async fn serve_card(
        &self,
        head: &Parts,
        target: &Target,
        mut form: CardForm,
    ) -> Response {
        form.is_pure |= Version::parse(&stated_version(head)) == Ok(Some(Version::V1));
        // It is the caller's own card, or no client could learn of an agent with an allow list.
        let caller = self.callers.load_full().reader(head).await;
        let known = caller.as_ref().ok().and_then(Option::as_ref);
        let name = known.map(|it| it.name.clone()).unwrap_or_default();
        let within_rate = known.map_or(Ok(()), |it| it.requests.take(head));
        let caller = match within_rate.and(caller) {
            Ok(caller) => caller,
            Err(error) => {
                let path = method_and_path(head);
                self.note_refusal(head, &name, &path, target, &TaskId::from(""), &error);
                return self.challenge(head, rest::refusal(Version::V1, &error));
            }
        };
        self.note_token(caller.as_deref(), head);
        let mut card = match self.service.cards.at(caller.as_ref().map(|it| it.who()), target).await
        {
            Ok(card) => card,
            Err(error) => return rest::refusal(Version::V1, &error),
        };
        self.publish(&mut card, head, target, form);
        let text = if form.is_pure { json::encode(&card) } else { card::union(&card).to_string() };
        let etag = format!("\"{}\"", hex::encode(&Sha256::digest(&text)[..16]));
        let mut cached =
            header(head, "if-none-match").split(',').map(|it| it.trim().trim_start_matches("W/"));
        let is_cached = cached.any(|it| it == etag || it == "*");
        let headers = [
            (ETAG, etag),
            (CACHE_CONTROL, format!("max-age={}", self.settings.server.card_max_age.as_secs())),
            (
                VARY,
                format!(
                    "A2A-Version, Authorization, X-API-Key{}",
                    if form.is_pure { ", User-Agent" } else { "" }
                ),
            ),
            // A card is put together from the mesh as it is now, so only its ETag can validate it.
            (LAST_MODIFIED, httpdate::fmt_http_date(SystemTime::now())),
        ];
        let response = if is_cached {
            StatusCode::NOT_MODIFIED.into_response()
        } else {
            json_response(200, text)
        };
        (headers, response).into_response()
    }

    pub(super) fn serve_keys(&self) -> Response {
        json_response(200, serde_json::json!({ "keys": [self.signer.jwk()] }).to_string())
    }

    /// Makes an agent's card this node's own.
    pub(super) fn publish(
        &self,
        card: &mut AgentCard,
        head: &Parts,
        target: &Target,
        form: CardForm,
    ) {
        let root = self.public_url(head);
        if *target == Target::Default {
            card.name = self.settings.card.name.clone();
            card.description = self.settings.card.description.clone();
        }
        fill_in(card, &self.settings.node_name);
        card.supported_interfaces = self.interfaces(&root, target, form);
        let capabilities = &mut card.capabilities;
        capabilities.streaming = true;
        capabilities.push_notifications = true;
        let callers = self.callers.load();
        capabilities.extended_agent_card = callers.need_tokens();
        if capabilities.extended_agent_card {
            let providers =
                callers.issuers.iter().map(|it| &it.config).filter(|it| it.is_discovered());
            card::require_token(
                card,
                &Vec::from_iter(providers.map(|it| (&*it.name, it.discovery_url()))),
            );
            // The Go SDK cannot parse them. The card for both versions has none anyway.
            if form.is_pure && is_from_go(head) {
                card.security_requirements.clear();
            }
        }
        let key_set = format!("{root}{}", paths::KEYS);
        card::sign(card, &self.signer.id, &key_set, |bytes| self.signer.sign(bytes));
    }

    /// The URL of `/` without its last slash. Unless it is configured, the one that the caller used.
    pub(super) fn public_url(&self, head: &Parts) -> String {
        let server = &self.settings.server;
        let host = head.uri.authority().cloned().or_else(|| header(head, "host").parse().ok());
        match (&server.public_url, host) {
            (Some(url), _) => url.as_str().trim_end_matches('/').to_owned(),
            (None, Some(host)) => format!("{}://{host}", server.scheme()),
            (None, None) => format!("{}://{}", server.scheme(), server.listen),
        }
    }

    fn interfaces(&self, root: &str, target: &Target, form: CardForm) -> Vec<Interface> {
        let server = &self.settings.server;
        let path = paths::base_path(target);
        let tenant = target.tenant();
        let base = format!("{root}{path}");
        let grpc = server.grpc_public_address.clone().or_else(|| {
            let root = Url::parse(root).ok()?;
            let port = server.grpc_listen.map(|it| it.port()).or(root.port_or_known_default())?;
            Some(format!("{}:{port}", root.host_str()?))
        });
        let is_plugins = self.settings.plugin.grpc_in_card && *target == Target::Default;
        let grpc = grpc.filter(|_| form.has_grpc || is_plugins);
        let interface = |version: Version, binding: Binding| {
            let (url, tenant) = match (binding, version) {
                (Binding::JsonRpc, _) => (format!("{base}{}", paths::JSONRPC), ""),
                (Binding::Rest, _) => (format!("{base}{}", paths::REST), ""),
                (Binding::Grpc, Version::V1) => (grpc.clone()?, &*tenant),
                // It has no tenant, so a client that followed the card would reach the default agent.
                (Binding::Grpc, Version::V03) => {
                    (grpc.clone().filter(|_| self.service.catalog.index().is_default(target))?, "")
                }
            };
            let protocol_binding = binding.name().into();
            let protocol_version = version.name().into();
            Some(Interface { url, protocol_binding, protocol_version, tenant: tenant.into() })
        };
        let versions =
            Version::ALL.into_iter().filter(|version| !form.is_pure || *version == Version::V1);
        versions
            .flat_map(|version| Binding::ALL.map(|binding| interface(version, binding)))
            .flatten()
            .collect()
    }
}

/// Gives every required field a value. The official SDKs sign and verify as if empty ones were absent.
fn fill_in(card: &mut AgentCard, node: &str) {
    let or = |field: &mut String, value: &str| {
        if field.is_empty() {
            *field = value.to_owned();
        }
    };
    or(&mut card.name, node);
    or(&mut card.description, &format!("Served by a2a-mesh node {node}."));
    or(&mut card.version, env!("CARGO_PKG_VERSION"));
    for modes in [&mut card.default_input_modes, &mut card.default_output_modes] {
        if modes.is_empty() {
            modes.push("text/plain".into());
        }
    }
    if card.skills.is_empty() {
        card.skills.push(Skill { id: card.name.clone(), ..Skill::default() });
    }
    for Skill { id, name, description, tags, .. } in &mut card.skills {
        or(name, id);
        or(description, name);
        if tags.is_empty() {
            tags.push(id.clone());
        }
    }
}
