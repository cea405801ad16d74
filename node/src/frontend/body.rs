//! Authenticates a request, and only then reads its body, within the limits.

use std::time::Duration;

use a2a_mesh_proto::{Error, ErrorKind, json};
use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use http::request::Parts;
use http_body_util::BodyExt;

use super::{Caller, Frontend, header};
use crate::config;

/// A client that is still sending sees a closed connection as a reset, not as the refusal that
/// went before it. So the rest of a refused body is read and dropped, for this long.
const DRAIN: Duration = Duration::from_secs(2);

impl Frontend {
    pub(super) async fn admit(
        &self,
        head: &Parts,
        mut body: Body,
    ) -> Result<(&Caller, Bytes), Error> {
        let admitted = match self.callers.identify(head) {
            Ok(caller) => self.read(&mut body).await.map(|bytes| (caller, bytes)),
            Err(error) => Err(error),
        };
        // A client that waits for "100 Continue" has sent nothing, and reading would invite it to.
        if admitted.is_err() && !body.is_end_stream() && !head.headers.contains_key("expect") {
            tokio::spawn(tokio::time::timeout(DRAIN, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        admitted
    }

    pub(super) async fn admit_json(
        &self,
        head: &Parts,
        body: Body,
    ) -> Result<(&Caller, Bytes), Error> {
        let (caller, bytes) = self.admit(head, body).await?;
        let media_type = header(head, "content-type").split(';').next().unwrap_or_default().trim();
        let is_json = ["application/json", "application/a2a+json"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(media_type));
        // A web page can post any other type to a node without the browser asking the node first.
        if !is_json && !bytes.is_empty() {
            return Err(ErrorKind::ContentTypeNotSupported
                .because("the Content-Type must be application/json"));
        }
        json::check_depth(&bytes, self.config.limits.max_json_depth)?;
        // Files that Windows tools save begin with a byte-order mark.
        Ok((
            caller,
            bytes
                .strip_prefix("\u{feff}".as_bytes())
                .map_or_else(|| bytes.clone(), |it| bytes.slice_ref(it)),
        ))
    }

    async fn read(&self, body: &mut Body) -> Result<Bytes, Error> {
        let limit = config::bytes(self.config.limits.max_body_size);
        let mut bytes = BytesMut::new();
        while bytes.len().saturating_add(body.size_hint().lower() as usize) <= limit {
            match body.frame().await {
                Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => {
                    return Err(ErrorKind::InvalidRequest
                        .because(format_args!("the body is cut short: {error}")));
                }
                None => return Ok(bytes.freeze()),
            }
        }
        Err(ErrorKind::TooLarge
            .because(format_args!("the body is larger than limits.max_body_size ({limit} bytes)")))
    }
}
