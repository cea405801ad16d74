//! Authenticates a request, and only then reads its body, within the limits.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::memory::{LARGE_BYTES, MemoryScope};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_common::settings::byte_count;
use a2a_mesh_proto::{Error, ErrorKind, Setting, json, parts};
use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::request::Parts;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::{Caller, Frontend, header};

/// A body counts as this much more content, since a list of empty strings takes eight times its bytes.
const BODY_FACTOR: usize = 2;
/// A client that is still sending sees a closed connection as a reset, not as the refusal that
/// went before it. So the rest of a refused body is read and dropped, for this long.
const DRAIN: Duration = Duration::from_secs(2);

/// Who a request is from, as far as that is known, and what it holds.
#[derive(Clone, Default)]
pub(super) struct Visit {
    pub(super) caller: Option<Arc<Caller>>,
    pub(super) memory: MemoryScope,
}

impl Visit {
    /// Empty for a stranger.
    pub(super) fn name(&self) -> &str {
        self.caller.as_ref().map_or("", |it| &it.name)
    }

    pub(super) fn caller(&self) -> Result<&Caller, Error> {
        self.caller
            .as_deref()
            .ok_or_else(|| ErrorKind::Unauthenticated.because("a token is required"))
    }
}

impl Frontend {
    pub(super) async fn receive(
        &self,
        head: &Parts,
        mut body: Body,
    ) -> (Visit, Result<Bytes, Error>) {
        let mut visit = Visit::default();
        let read = async {
            let caller = visit.caller.insert(self.callers.load_full().identify(head).await?);
            visit.memory = MemoryScope::new(self.service.memory.of(&caller.name));
            caller.requests.take(head)?;
            self.read(&mut body, &visit).await
        };
        let read = read.await;
        // A client that waits for "100 Continue" has sent nothing, and reading would invite it to.
        if read.is_err() && !body.is_end_stream() && !head.headers.contains_key("expect") {
            tokio::spawn(tokio::time::timeout(DRAIN, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        (visit, read)
    }

    /// Checks what can be checked of a JSON body before it is decoded.
    pub(super) fn json(&self, head: &Parts, bytes: Bytes) -> Result<Bytes, Error> {
        let media_type = header(head, "content-type").split(';').next().unwrap_or_default().trim();
        let is_json = ["application/json", "application/a2a+json"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(media_type));
        // A web page can post any other type to a node without the browser asking the node first.
        if !is_json && !bytes.is_empty() {
            return Err(ErrorKind::ContentTypeNotSupported
                .because("the Content-Type must be application/json"));
        }
        bulky(bytes.len(), || json::check_depth(&bytes, self.settings.limits.max_json_depth))?;
        // Files that Windows tools save begin with a byte-order mark.
        let bytes = bytes
            .strip_prefix("\u{feff}".as_bytes())
            .map_or_else(|| bytes.clone(), |it| bytes.slice_ref(it));
        if bytes.len() > LARGE_BYTES {
            self.screen.check_count(bulky(bytes.len(), || parts::in_json(&bytes)))?;
        }
        Ok(bytes)
    }

    async fn read(&self, body: &mut Body, visit: &Visit) -> Result<Bytes, Error> {
        let limits = &self.settings.limits;
        let limit = byte_count(limits.max_body_size);
        let stated = body.size_hint().exact().map(|it| it as usize);
        let mut bytes = Vec::new();
        let mut deadline = Instant::now() + limits.body_timeout;
        loop {
            let length = stated.unwrap_or(bytes.len());
            if length > limit {
                return Err(Setting::MaxBodySize.refuses(format_args!(
                    "the body is larger than limits.max_body_size ({limit} bytes)"
                )));
            } else if let Some(account) = visit.memory.account().filter(|_| length > LARGE_BYTES) {
                let began = Instant::now();
                account.soon(visit.memory.cover(length * BODY_FACTOR)).await?;
                bytes.reserve(length - bytes.len());
                deadline += began.elapsed();
            }
            match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => {
                    bytes.extend_from_slice(&frame.into_data().unwrap_or_default())
                }
                Ok(None) => break,
                Ok(Some(Err(error))) => {
                    return Err(ErrorKind::InvalidRequest
                        .because(format_args!("the body is cut short: {error}")));
                }
                Err(_) => {
                    return Err(Setting::BodyTimeout.refuses(format_args!(
                        "the body took longer than limits.body_timeout ({:?})",
                        limits.body_timeout
                    )));
                }
            }
        }
        Ok(bytes.into())
    }
}
