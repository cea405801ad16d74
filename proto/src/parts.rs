//! Counts a message's parts before it is decoded. An empty part is two bytes on the wire and over a
//! hundred in memory, so a limit that waited for the model would come too late.

use prost::Message;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Version;

/// Fits a JSON-RPC call, its parameters and their message alike.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    #[serde(alias = "params", alias = "request")]
    message: Option<Box<Json>>,
    #[serde(alias = "content")]
    parts: Vec<IgnoredAny>,
}

/// Of a send in any JSON dialect. Zero for anything else.
pub fn in_json(body: &[u8]) -> usize {
    let outermost = serde_json::from_slice::<Json>(body).unwrap_or_default();
    let nested = std::iter::successors(Some(&outermost), |it| it.message.as_deref());
    nested.map(|it| it.parts.len()).sum()
}

#[derive(Message)]
struct Parts {
    #[prost(message, repeated, tag = "5")]
    parts: Vec<()>,
}

#[derive(Message)]
struct Send1 {
    #[prost(message, tag = "2")]
    message: Option<Parts>,
}

#[derive(Message)]
struct Send03 {
    #[prost(message, tag = "1")]
    message: Option<Parts>,
}

/// Of a `SendMessageRequest`.
pub fn in_protobuf(version: Version, request: &[u8]) -> usize {
    let message = match version {
        Version::V1 => Send1::decode(request).map(|it| it.message),
        Version::V03 => Send03::decode(request).map(|it| it.message),
    };
    message.ok().flatten().map_or(0, |it| it.parts.len())
}
