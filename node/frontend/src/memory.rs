//! Counts an answer's bytes in its caller's share of the memory until they have been written.

use a2a_mesh_actors::memory::{Charge, MemoryScope};
use axum::body::HttpBody;
use axum::response::Response;
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;

/// A connection buffers only a few frames, so small ones add up to little.
const COUNTED_BYTES: usize = 1024;

/// What `scope` has set aside for making the answer is given back once there is a frame to count.
pub(super) fn counted(mut response: Response, scope: MemoryScope) -> Response {
    let length = response.body().size_hint().exact();
    let Some(account) = scope.account().cloned() else { return response };
    if length.is_some_and(|length| length as usize <= COUNTED_BYTES) {
        return response;
    }
    response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    let count = move |bytes: Bytes| {
        let charge = (bytes.len() > COUNTED_BYTES).then(|| account.charge(bytes.len()));
        scope.empty();
        match charge {
            Some(_charge) => Bytes::from_owner(Counted { bytes, _charge }),
            None => bytes,
        }
    };
    response.map(|body| axum::body::Body::new(body.map_frame(move |frame| frame.map_data(&count))))
}

struct Counted {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
