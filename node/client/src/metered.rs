//! Reads a body no faster than there is memory for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use a2a_mesh_actors::memory::MemoryScope;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Frame;

/// The bytes that have been read since the last whole answer or event.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

pub(super) type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

impl Meter {
    /// It fails once more than `limit` bytes are read without a [`Self::reset`].
    pub(super) fn body(
        &self,
        response: reqwest::Response,
        limit: usize,
        memory: &MemoryScope,
    ) -> Body {
        let unparsed = self.0.clone();
        let memory = memory.clone();
        let frames = async_stream::try_stream! {
            for await frame in BodyStream::new(reqwest::Body::from(response)) {
                let frame = frame.map_err(io::Error::other)?;
                let length = frame.data_ref().map_or(0, Bytes::len);
                let before = unparsed.fetch_add(length, Relaxed);
                if before > limit {
                    Err(io::Error::other(format!("an answer or event is larger than {limit} bytes")))?;
                }
                // One frame may hold many small events, which need no memory of their own.
                memory.cover(if before > length { before + length } else { 0 }).await;
                yield frame;
            }
        };
        StreamBody::new(frames.boxed())
    }

    pub(super) fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}
