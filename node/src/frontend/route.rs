//! What a request's path names.

use a2a_mesh_actors::service::Target;
use a2a_mesh_proto::{Error, grpc};
use http::Method;
use http::request::Parts;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::header;
use crate::config::Config;

pub(super) const JSONRPC: &str = "/a2a/jsonrpc";
pub(super) const REST: &str = "/a2a/rest";
const CARD_NAMES: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
pub(super) const KEYS: &str = "/.well-known/jwks.json";

#[derive(Clone, Copy)]
pub(super) enum Endpoint<'a> {
    Card(CardForm),
    Keys,
    Private(Private<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct CardForm {
    /// It has nothing of A2A 0.3 in it.
    pub(super) is_pure: bool,
    /// Google's ADK refuses a card with a gRPC address, which is no URL, so the usual one has none.
    pub(super) has_grpc: bool,
}

/// What only a caller may use.
#[derive(Clone, Copy)]
pub(super) enum Private<'a> {
    JsonRpc,
    Rest(&'a str),
    /// Absent if neither service has the method.
    Grpc(Option<grpc::Method>),
    Mcp,
    Plugin(Plugin<'a>),
}

/// The routes that openclaw-a2a-gateway has beside A2A.
#[derive(Clone, Copy)]
pub(super) enum Plugin<'a> {
    Send,
    Register,
    Unregister(&'a str),
    Metrics,
}

pub(super) struct Route<'a> {
    pub(super) target: Target,
    pub(super) endpoint: Endpoint<'a>,
}

impl<'a> Route<'a> {
    /// A proxy in front may or may not have removed the `prefix` of `server.public_url`.
    pub(super) fn parse(head: &'a Parts, config: &Config) -> Option<Self> {
        let prefix = config.server.public_url.as_ref().map_or("", |url| url.path());
        let path = head.uri.path();
        if header(head, "content-type").starts_with("application/grpc") {
            return Some(Self {
                target: Target::Default,
                endpoint: Endpoint::Private(Private::Grpc(grpc::Method::find(path))),
            });
        }
        let unprefixed = path.strip_prefix(prefix.trim_end_matches('/'));
        unprefixed.into_iter().chain([path]).find_map(|path| {
            Self::beside_a2a(&head.method, path, config).or_else(|| Self::at(&head.method, path))
        })
    }

    fn beside_a2a(method: &Method, path: &'a str, config: &Config) -> Option<Self> {
        let endpoint = match (method.as_str(), path) {
            (_, "/mcp" | "/mcp/") => Private::Mcp,
            ("POST", "/a2a/send") => Private::Plugin(Plugin::Send),
            ("POST", "/a2a/push/register") => Private::Plugin(Plugin::Register),
            ("GET", _) if !path.is_empty() && path == config.plugin.metrics_path => {
                Private::Plugin(Plugin::Metrics)
            }
            ("DELETE", _) => Private::Plugin(Plugin::Unregister(path.strip_prefix("/a2a/push/")?)),
            _ => return None,
        };
        Some(Self { target: Target::Default, endpoint: Endpoint::Private(endpoint) })
    }

    fn at(method: &Method, path: &'a str) -> Option<Self> {
        let split = |base| {
            let rest = path.strip_prefix(base)?;
            let (name, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            Some((percent_decode_str(name).decode_utf8_lossy().into_owned(), rest))
        };
        let (target, rest) = (split("/agents/").map(|(name, rest)| (Target::Agent(name), rest)))
            .or_else(|| split("/skills/").map(|(id, rest)| (Target::Skill(id), rest)))
            .unwrap_or((Target::Default, path));
        let is_read = matches!(*method, Method::GET | Method::HEAD);
        let rest = rest.trim_end_matches('/');
        let form = match CARD_NAMES.iter().find_map(|it| rest.strip_suffix(it)).unwrap_or(rest) {
            "" => Some(CardForm { is_pure: false, has_grpc: false }),
            "/a2a/grpc" => Some(CardForm { is_pure: false, has_grpc: true }),
            "/a2a/1.0" => Some(CardForm { is_pure: true, has_grpc: true }),
            _ => None,
        };
        let endpoint = match rest {
            _ if let Some(form) = form.filter(|_| is_read) => Endpoint::Card(form),
            KEYS if is_read => Endpoint::Keys,
            JSONRPC | "" if method == Method::POST => Endpoint::Private(Private::JsonRpc),
            rest => Endpoint::Private(Private::Rest(
                rest.strip_prefix(REST).filter(|it| it.starts_with('/'))?,
            )),
        };
        Some(Self { target, endpoint })
    }

    /// gRPC has no path to name a target in, so a tenant or a header may, on any binding.
    pub(super) fn target_with(&self, head: &Parts, tenant: &str) -> Result<Target, Error> {
        let mut target = self.target.clone();
        for name in
            [tenant, header(head, "a2a-mesh-target")].into_iter().filter(|it| !it.is_empty())
        {
            let named = Target::of_tenant(name);
            if target != Target::Default && target != named {
                return Err(Error::invalid(
                    "tenant",
                    format_args!(
                        "{name:?} is not the target that the URL or a2a-mesh-target names"
                    ),
                ));
            }
            target = named;
        }
        Ok(target)
    }
}

pub(super) fn base_path(target: &Target) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    match target {
        Target::Default => String::new(),
        Target::Agent(name) => format!("/agents/{name}"),
        Target::Skill(id) => format!("/skills/{}", utf8_percent_encode(id, RESERVED)),
    }
}
