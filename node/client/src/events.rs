//! Splits the body of a stream into its events.

use std::io;

use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_common::http_client::root_cause;
use bytes::{Buf, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use serde::de::IgnoredAny;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

use super::CallError;
use super::metered::Meter;

/// What servers send to keep a connection open, or to say that it is over.
const FILLERS: [&str; 8] =
    ["", "{}", "null", "[DONE]", "ping", "heartbeat", "keepalive", "keep-alive"];
/// Begins each value of `application/json-seq`.
const RECORD_SEPARATOR: u8 = 0x1e;

pub struct Event {
    pub data: Bytes,
    /// The server has called it an error.
    pub(super) is_error: bool,
}

type Body = BoxStream<'static, io::Result<Bytes>>;
type Events = BoxStream<'static, Result<Event, CallError>>;

/// Reads server-sent events or JSON values, none of which may be longer than `limit`. The first
/// byte tells which, since servers label both in many ways.
pub async fn read(
    response: reqwest::Response,
    limit: usize,
    memory: &MemoryScope,
) -> Result<Events, CallError> {
    let meter = Meter::default();
    let mut body = meter.body(response, limit, memory).into_data_stream().boxed();
    while let Some(first) = body.try_next().await.map_err(|error| broken(&error))? {
        let Some(byte) = first.trim_ascii_start().first().copied() else { continue };
        let body = stream::iter([Ok(first)]).chain(body).boxed();
        return Ok(match byte {
            b'{' | RECORD_SEPARATOR => json_values(body, meter),
            _ => server_sent(body, meter),
        });
    }
    Ok(stream::empty().boxed())
}

fn broken(error: &(dyn std::error::Error + 'static)) -> CallError {
    CallError::Unknown(format!("the agent's stream broke: {}", root_cause(error)))
}

fn is_filler(text: &[u8]) -> bool {
    FILLERS.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(text.trim_ascii()))
}

fn server_sent(bytes: Body, meter: Meter) -> Events {
    // A last event with no blank line after it would be dropped.
    let bytes = bytes.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    sse_stream::SseByteStream::new(bytes)
        .map_err(|error| broken(&error))
        .try_filter_map(move |event| {
            meter.reset();
            let name = event.event.unwrap_or_default();
            let data = event.data.unwrap_or_default();
            let is_filler =
                is_filler(data.as_bytes()) || (!name.is_empty() && is_filler(name.as_bytes()));
            std::future::ready(Ok(
                (!is_filler).then(|| Event { data: data.into(), is_error: name == "error" })
            ))
        })
        .boxed()
}

fn json_values(body: Body, meter: Meter) -> Events {
    FramedRead::new(StreamReader::new(body), Values { searched: 0 })
        .inspect_ok(move |_| meter.reset())
        .map_err(|error| broken(&error))
        .try_filter(|data| std::future::ready(!is_filler(data)))
        .map_ok(|data| Event { data, is_error: false })
        .boxed()
}

/// JSON values one after another. Whatever else stands on a line counts as one too.
struct Values {
    /// How much of the buffer is known to hold no whole value.
    searched: usize,
}

impl Decoder for Values {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let is_gap = |byte: &&u8| byte.is_ascii_whitespace() || **byte == RECORD_SEPARATOR;
        buffer.advance(buffer.iter().take_while(is_gap).count());
        // Parsing again at every chunk would cost the square of a large value.
        let may_be_whole = buffer[self.searched..].contains(&b'\n') || buffer.ends_with(b"}");
        let mut values = serde_json::Deserializer::from_slice(buffer).into_iter::<IgnoredAny>();
        let end = match may_be_whole.then(|| values.next()).flatten() {
            Some(Ok(_)) => Some(values.byte_offset()),
            Some(Err(error)) if !error.is_eof() => buffer.iter().position(|byte| *byte == b'\n'),
            _ => None,
        };
        self.searched = if end.is_some() { 0 } else { buffer.len() };
        Ok(end.map(|end| buffer.split_to(end).freeze()))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let value = self.decode(buffer)?;
        self.searched = 0;
        Ok(value.or_else(|| (!buffer.is_empty()).then(|| buffer.split().freeze())))
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn streams_of_json_values() {
        a2a_mesh_fuzz::target!(["{\"a\":[1,\"}\"]}\n\x1e{\"b\":2} ping\n{}"], |bytes| {
            let mut values = Values { searched: 0 };
            let mut buffer = BytesMut::new();
            let mut found = Vec::new();
            for chunk in bytes.chunks(5) {
                buffer.extend_from_slice(chunk);
                found.extend(std::iter::from_fn(|| values.decode(&mut buffer).unwrap()));
            }
            found.extend(std::iter::from_fn(|| values.decode_eof(&mut buffer).unwrap()));
            let is_content = |byte: &u8| !byte.is_ascii_whitespace() && *byte != RECORD_SEPARATOR;
            assert!(
                found
                    .concat()
                    .into_iter()
                    .filter(is_content)
                    .eq(bytes.iter().copied().filter(is_content))
            );
        });
    }
}
