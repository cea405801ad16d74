//! Who is calling. This is settled from the headers, before any of the body is read.

use a2a_mesh_proto::{Error, ErrorKind, FileBytes};
use http::request::Parts;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::header;
use crate::config::{Config, ConfigError};
use crate::web_page;

/// The owner of the tasks of every caller with no token.
pub(crate) const ANONYMOUS: &str = "anonymous";

pub(super) struct Caller {
    pub(super) name: String,
    pub(super) is_authenticated: bool,
    pub(super) file_bytes: FileBytes,
}

pub(crate) struct Callers {
    /// Digests, so that a comparison takes the same time whatever the lengths.
    tokens: Vec<([u8; 32], Caller)>,
    anonymous: Option<Caller>,
    /// Callers are anonymous because the listener is on loopback, not because the config says so.
    is_local_only: bool,
    public_host: Option<String>,
}

impl Callers {
    pub(crate) fn new(config: &Config) -> Result<Self, ConfigError> {
        let mut tokens: Vec<([u8; 32], Caller)> = Vec::new();
        for caller in &config.callers {
            let name = config.caller_name(&caller.name);
            let token =
                caller.token.token(&config.folder, &format!("the token of caller {name}"))?;
            let digest = Sha256::digest(token).into();
            if let Some((_, other)) = tokens.iter().find(|(other, _)| *other == digest) {
                return Err(ConfigError(format!(
                    "callers {} and {name} have the same token; give each its own",
                    other.name
                )));
            }
            tokens.push((
                digest,
                Caller {
                    name,
                    is_authenticated: true,
                    file_bytes: caller.file_bytes.unwrap_or(config.server.file_bytes),
                },
            ));
        }
        let anonymous = Caller {
            name: config.caller_name(ANONYMOUS),
            is_authenticated: false,
            file_bytes: config.server.file_bytes,
        };
        Ok(Self {
            anonymous: (tokens.is_empty() || config.server.anonymous).then_some(anonymous),
            is_local_only: !config.server.anonymous,
            public_host: config
                .server
                .public_url
                .as_ref()
                .and_then(|url| url.host_str())
                .map(Into::into),
            tokens,
        })
    }

    pub(super) fn need_tokens(&self) -> bool {
        self.anonymous.is_none()
    }

    pub(super) fn identify(&self, head: &Parts) -> Result<&Caller, Error> {
        let refuse = |why| ErrorKind::Unauthenticated.because(why);
        let authorization = head.headers.get("authorization").filter(|_| !self.tokens.is_empty());
        if authorization.is_none() {
            let caller =
                self.anonymous.as_ref().ok_or_else(|| refuse("a bearer token is required"))?;
            if self.is_local_only
                && web_page::is_foreign(&head.uri, &head.headers, self.public_host.as_deref())
            {
                return Err(refuse(
                    "a node with no callers refuses a foreign Host or Origin; add [[callers]], or set server.public_url",
                ));
            }
            return Ok(caller);
        }
        let (scheme, token) = header(head, "authorization").split_once(' ').unwrap_or_default();
        let digest = Sha256::digest(token.trim());
        // No early exit, so that the time does not tell which caller came close.
        let matching = self.tokens.iter().filter(|(known, _)| known.ct_eq(&digest).into());
        let caller = matching.fold(None, |_, (_, caller)| Some(caller));
        caller
            .filter(|_| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| refuse("the token is not valid"))
    }
}
