//! No input makes a decoder panic, nor an encoder that passes on what was decoded.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use prost::Message as _;
use serde_json::Value;
use tonic::{Code, Status};

use super::codec::{Call, Codec};
use super::{arbitrary, check};
use crate::a2a::{Operation, Request};
use crate::event::{Event, EventId, Update};
use crate::json::{self, Json};
use crate::{Binding, ErrorKind, FileBytes, Version, card, grpc, jsonrpc, rest, wire};

#[derive(Clone, Debug)]
enum Damage {
    Truncate(Index),
    Flip(Index, u8),
    /// Puts this JSON in the place of one value. What is not JSON has it spliced in.
    Replace(Index, String),
}

impl Damage {
    fn several() -> impl Strategy<Value = Vec<Self>> {
        let at = any::<Index>;
        let each_type = select(&["null", "true", "-1", "1.5", r#""""#, "[]", "[null]", "{}"][..]);
        let other = prop_oneof![each_type.prop_map(String::from), arbitrary::json_text()];
        let damage = prop_oneof![
            1 => at().prop_map(Self::Truncate),
            2 => (at(), 0..8u8).prop_map(|(at, bit)| Self::Flip(at, 1 << bit)),
            1 => (at(), 1..=u8::MAX).prop_map(|(at, bits)| Self::Flip(at, bits)),
            4 => (at(), other).prop_map(|(at, other)| Self::Replace(at, other)),
        ];
        vec(damage, 1..8)
    }

    fn done_to(&self, valid: &[u8]) -> Vec<u8> {
        let mut bytes = valid.to_vec();
        match self {
            _ if valid.is_empty() => {}
            Self::Truncate(at) => bytes.truncate(at.index(valid.len())),
            Self::Flip(at, bits) => *at.get_mut(&mut bytes) ^= bits,
            Self::Replace(at, other) => match serde_json::from_slice::<Value>(valid) {
                Ok(mut value) => {
                    let mut left = at.index(size(&value));
                    *nth(&mut value, &mut left).unwrap() = other.parse().unwrap();
                    bytes = value.to_string().into();
                }
                Err(_) => {
                    let at = at.index(valid.len());
                    bytes.splice(at..at, other.bytes());
                }
            },
        }
        bytes
    }
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 0,
    }
}

/// The value that a depth-first walk reaches after `left` others.
fn nth<'a>(value: &'a mut Value, left: &mut usize) -> Option<&'a mut Value> {
    if *left == 0 {
        return Some(value);
    }
    *left -= 1;
    match value {
        Value::Array(items) => items.iter_mut().find_map(|it| nth(it, left)),
        Value::Object(fields) => fields.values_mut().find_map(|it| nth(it, left)),
        _ => None,
    }
}

fn relay_request(from: Codec, to: Index, call: &Call) {
    if let Ok((_, request)) = from.decode_request(call) {
        _ = request.validate();
        _ = to.get(&Vec::from_iter(Codec::with(request.operation()))).encode_request(&request);
    }
}

fn relay_response(from: Codec, to: Index, operation: Operation, body: &[u8]) {
    if let Ok(response) = from.decode_response(operation, body) {
        _ = to.get(&Vec::from_iter(Codec::with(operation))).encode_response(operation, &response);
    }
}

/// Puts `bytes` in each part of a valid call, and of the answer to it.
fn decode_in_call(codec: Codec, to: Index, request: &Request, bytes: &[u8]) {
    let call = codec.encode_request(request).unwrap();
    let text = String::from_utf8_lossy(bytes);
    relay_request(codec, to, &Call { body: bytes.into(), ..call.clone() });
    relay_request(codec, to, &Call { path: text.clone().into(), ..call.clone() });
    relay_request(codec, to, &Call { path: format!("{}?{text}", call.path), ..call.clone() });
    relay_response(codec, to, request.operation(), bytes);
    if codec.binding == Binding::JsonRpc {
        let (envelope, _) = str::from_utf8(&call.body).unwrap().split_once("params").unwrap();
        let body = format!(r#"{envelope}params":{text}}}"#).into();
        relay_request(codec, to, &Call { body, ..call });
        for reply in ["result", "error"].map(|key| format!(r#"{{"{key}":{text}}}"#)) {
            relay_response(codec, to, request.operation(), reply.as_bytes());
        }
    }
}

fn decode_alone(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    _ = rest::decode_response(Version::V1, FileBytes::Raw, Operation::Get, 400, bytes);
    _ = grpc::decode_error(&Status::with_details(Code::Unknown, &*text, bytes.to_vec().into()));
    _ = card::read(bytes);
    _ = json::decode::<Update>(bytes, "update");
    _ = wire::Event::decode(bytes).map(|event| Event::try_from(&event));
    _ = json::check_depth(bytes, 2);
    _ = (text.parse::<EventId>(), Version::parse(&text));
}

#[test]
fn arbitrary_bytes_and_json() {
    let bytes = prop_oneof![
        vec(any::<u8>(), 0..32),
        // Small numbers are protobuf's tags and lengths, so these get past the first field.
        vec(0..36u8, 0..8),
        arbitrary::json_text().prop_map(Vec::from),
    ];
    check(512, &bytes, |bytes| {
        decode_alone(&bytes);
        Ok(())
    });
    for operation in Operation::ALL {
        check(
            32,
            (arbitrary::request(operation), &bytes, any::<Index>()),
            |(request, bytes, to)| {
                Codec::with(operation)
                    .for_each(|codec| decode_in_call(codec, to, &request, &bytes));
                Ok(())
            },
        );
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let deep = "[".repeat(20_000) + &"]".repeat(20_000);
    let part = format!(r#"{{"kind":"data","data":{{"data":{{"deep":{deep}}}}}}}"#);
    let body = format!(r#"{{"message":{{"messageId":"m","parts":[{part}]}}}}"#);
    for from in Codec::all().filter(|it| it.binding == Binding::Rest) {
        let response = from.decode_response(Operation::Send, body.as_bytes()).unwrap();
        Codec::all().for_each(|to| _ = to.encode_response(Operation::Send, &response));
    }
    assert!(card::read(body.as_bytes()).is_err());
}

#[test]
fn damaged_requests() {
    for operation in Operation::ALL {
        let cases = if operation.hands_a_turn() { 24 } else { 8 };
        let values = (arbitrary::request(operation), Damage::several(), any::<Index>());
        check(cases, values, |(request, damages, to)| {
            for codec in Codec::with(operation) {
                let call = codec.encode_request(&request)?;
                for damage in &damages {
                    let body = damage.done_to(&call.body);
                    relay_request(codec, to, &Call { body, ..call.clone() });
                    let path =
                        String::from_utf8_lossy(&damage.done_to(call.path.as_bytes())).into();
                    relay_request(codec, to, &Call { path, ..call.clone() });
                }
            }
            Ok(())
        });
    }
}

#[test]
fn damaged_responses() {
    for operation in Operation::ALL {
        let values = (arbitrary::response(operation), Damage::several(), any::<Index>());
        check(12, values, |(response, damages, to)| {
            for codec in Codec::with(operation) {
                let body = codec.encode_response(operation, &response)?;
                damages
                    .iter()
                    .for_each(|it| relay_response(codec, to, operation, &it.done_to(&body)));
            }
            Ok(())
        });
    }
}

#[test]
fn damaged_errors() {
    let values = (select(ErrorKind::ALL), select(&Version::ALL[..]), Damage::several());
    check(128, values, |(kind, version, damages)| {
        let error = kind.because("né");
        let status = grpc::encode_error(version, &error);
        for damage in damages {
            let body = jsonrpc::encode_error(version, &Json::null(), &error);
            _ = jsonrpc::decode_response(version, Operation::Get, &damage.done_to(body.as_bytes()));
            let body = damage.done_to(rest::encode_error(version, &error).as_bytes());
            _ = rest::decode_response(version, FileBytes::Raw, Operation::Get, 400, &body);
            let details = damage.done_to(status.details()).into();
            _ = grpc::decode_error(&Status::with_details(status.code(), status.message(), details));
        }
        Ok(())
    });
}

#[test]
fn damaged_events_and_cards() {
    let values = (arbitrary::event(), arbitrary::agent_card(), Damage::several());
    check(96, values, |(event, card, damages)| {
        let event = wire::Event::from(&event);
        let card = card::union(&card).to_string();
        for damage in damages {
            let frame = damage.done_to(&event.encode_to_vec());
            _ = wire::Event::decode(&frame[..]).map(|event| Event::try_from(&event));
            let update = damage.done_to(&event.update).into();
            _ = Event::try_from(&wire::Event { update, ..event.clone() });
            _ = card::read(&damage.done_to(card.as_bytes())).map(|card| card::union(&card));
        }
        Ok(())
    });
}
