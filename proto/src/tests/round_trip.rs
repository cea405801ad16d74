//! What is encoded is what is decoded, less what [`super::lossy`] names.

use proptest::prelude::*;
use proptest::sample::select;
use prost::Message as _;

use super::codec::Codec;
use super::lossy::{self, Lossy};
use super::{arbitrary, check};
use crate::a2a::Operation;
use crate::event::Event;
use crate::{ErrorKind, card, wire};

#[test]
fn requests_survive_every_codec() {
    for operation in Operation::ALL {
        let cases = if operation.hands_a_turn() { 128 } else { 64 };
        check(cases, arbitrary::request(operation), |request| {
            for codec in Codec::with(operation) {
                let got = codec.encode_request(&request).and_then(|it| codec.decode_request(&it));
                let mut wanted = request.clone();
                Lossy(codec).request(&mut wanted);
                let arrived = (got.as_ref())
                    .is_ok_and(|it| it.0 == codec.version && Lossy(codec).same(&it.1, &wanted));
                prop_assert!(arrived, "{codec:?}\n   got {got:?}\nwanted {wanted:?}");
            }
            Ok(())
        });
    }
}

#[test]
fn responses_survive_every_codec() {
    for operation in Operation::ALL {
        check(48, arbitrary::response(operation), |response| {
            for codec in Codec::with(operation) {
                let body = codec.encode_response(operation, &response);
                let got = body.and_then(|body| codec.decode_response(operation, &body));
                let mut wanted = response.clone();
                Lossy(codec).response(&mut wanted);
                let arrived = got.as_ref().is_ok_and(|got| Lossy(codec).same(got, &wanted));
                prop_assert!(arrived, "{operation:?} {codec:?}\n   got {got:?}\nwanted {wanted:?}");
            }
            Ok(())
        });
    }
}

#[test]
fn errors_survive_every_codec() {
    // A long message is cut once, however many hops it makes.
    let long = (2040..2050usize).prop_map(|length| "x".repeat(length) + "🦀🦀");
    let message = prop_oneof![3 => arbitrary::text(), 1 => long];
    check(32, (select(&Operation::ALL[..]), message), |(operation, message)| {
        for (codec, kind) in
            Codec::all().flat_map(|it| ErrorKind::ALL.iter().map(move |k| (it, *k)))
        {
            let sent = kind.because(&message);
            let wanted = Lossy(codec).error(kind).because(&message);
            // A stream that has begun can only fail under status 200.
            for status in operation.streams().then_some(200).into_iter().chain([kind.http_status()])
            {
                let got = codec.refuse(operation, status, &sent);
                prop_assert_eq!(got.as_ref(), Some(&wanted), "{:?}, status {}", codec, status);
            }
        }
        Ok(())
    });
}

#[test]
fn events_survive_the_wire() {
    check(256, arbitrary::event(), |event| {
        let bytes = wire::Event::from(&event).encode_to_vec();
        prop_assert_eq!(event.id.to_string().parse(), Ok(event.id));
        prop_assert_eq!(Event::try_from(&wire::Event::decode(&bytes[..])?)?, event);
        Ok(())
    });
}

#[test]
fn a_card_survives_its_union() {
    check(128, arbitrary::agent_card(), |mut card| {
        let got = card::read(card::union(&card).to_string().as_bytes())?;
        lossy::reading(&mut card);
        prop_assert_eq!(got, card);
        Ok(())
    });
}
