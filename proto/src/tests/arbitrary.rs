//! Values of the model. Strategies are boxed, since unoptimised nested ones overflow the stack.

use jiff::Timestamp;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::a2a::*;
use crate::event::{Cause, Chunk, Event, EventId, Inserted, StatusChange, Turn, Update};
use crate::json::{self, Json, Object};
use crate::{Binding, Version, card};

/// A struct literal with a strategy for each field.
macro_rules! fields {
    ($name:ident { $($field:ident: $values:expr),* $(,)? }) => {
        ($($values,)*).prop_map(|($($field,)*)| $name { $($field),* }).boxed()
    };
}

/// Text that means something to a path, a query, a resource name, JSON or a wrapper of 0.3.
const LOADED: &[&str] = &[
    "/", "%2F", "%", "+", " ", "?", "#", "&a=", "..", ":cancel", "tasks/", "\"", "\\", "\n", "\0",
    "null", "true", "7", "value", "data", "kind", "aGk=", "é", "日本", "🦀", "\u{2028}",
];

/// At the edges of what `i64`, `u64` and `f64` hold, and in spellings that parsing would change.
const NUMBERS: &[&str] = &[
    "0",
    "-0.0",
    "42",
    "1.0",
    "1E2",
    "0.1",
    "5e-324",
    "1e308",
    "9007199254740992",
    "9007199254740993",
    "-9223372036854775808",
    "18446744073709551615",
    "123456789012345678901234567890",
];

fn pieces(at_least: usize) -> BoxedStrategy<String> {
    let piece =
        prop_oneof![select(LOADED).prop_map(String::from), any::<char>().prop_map(String::from)];
    vec(piece, at_least..4).prop_map(|pieces| pieces.concat()).boxed()
}

pub(super) fn text() -> BoxedStrategy<String> {
    pieces(0)
}

/// Never empty, since it can become a path segment.
fn id() -> BoxedStrategy<String> {
    pieces(1)
}

fn few<S: Strategy + 'static>(item: S) -> BoxedStrategy<Vec<S::Value>> {
    vec(item, 0..3).boxed()
}

/// The schemas count in `int32`.
fn count() -> BoxedStrategy<u32> {
    prop_oneof![0..3u32, 0..=i32::MAX.unsigned_abs()].boxed()
}

fn timestamp() -> BoxedStrategy<Option<Timestamp>> {
    let nanos = prop_oneof![Just(0), 0..1_000_000_000];
    let time = (0..250_000_000_000i64, nanos).prop_map(|(s, ns)| Timestamp::new(s, ns).unwrap());
    option::of(time).boxed()
}

/// Keys are unique and in no order.
fn object_text(values: BoxedStrategy<String>) -> BoxedStrategy<String> {
    let write = |mut fields: Vec<(String, String)>| {
        let mut seen = std::collections::BTreeSet::new();
        fields.retain(|(key, _)| seen.insert(key.clone()));
        let fields = fields.iter().map(|(key, value)| format!("{}:{value}", json::encode(key)));
        format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
    };
    few((text(), values)).prop_map(write).boxed()
}

/// Text and not a `Value`, which would already have lost digits and the order of keys.
pub(super) fn json_text() -> BoxedStrategy<String> {
    let scalar = prop_oneof![
        select(&["null", "true", "false"][..]).prop_map(String::from),
        select(NUMBERS).prop_map(String::from),
        prop::num::f64::NORMAL.prop_map(|number| json::encode(&number)),
        text().prop_map(|text| json::encode(&text)),
    ];
    let nest = |inner: BoxedStrategy<String>| {
        let list = few(inner.clone()).prop_map(|items| format!("[{}]", items.join(",")));
        prop_oneof![list, object_text(inner)]
    };
    scalar.prop_recursive(3, 8, 2, nest).boxed()
}

fn object() -> BoxedStrategy<Object> {
    object_text(json_text()).prop_map(|text| serde_json::from_str(&text).unwrap()).boxed()
}

fn metadata() -> BoxedStrategy<Option<Object>> {
    option::weighted(0.3, object()).boxed()
}

fn part() -> BoxedStrategy<Part> {
    let data = |text: String| Content::Data(serde_json::from_str::<Json>(&text).unwrap());
    let content = prop_oneof![
        text().prop_map(|it| Content::Text(it.into())),
        text().prop_map(Content::Url),
        vec(any::<u8>(), 0..8).prop_map(|bytes| Content::Raw(bytes.into())),
        text().prop_map(|text| Content::Raw(text.into())),
        json_text().prop_map(data),
        select(&["null", "{}", "[]", r#"{"value":1}"#, r#"{"data":null}"#][..])
            .prop_map(move |text| data(text.into())),
    ];
    fields!(Part { content: content, filename: text(), media_type: text(), metadata: metadata() })
}

fn message() -> BoxedStrategy<Message> {
    fields!(Message {
        message_id: text(),
        context_id: text(),
        task_id: text(),
        role: select(&[Role::User, Role::Agent, Role::Unspecified][..]),
        parts: few(part()),
        metadata: metadata(),
        extensions: few(text()),
        reference_task_ids: few(text()),
    })
}

fn artifact() -> BoxedStrategy<Artifact> {
    fields!(Artifact {
        artifact_id: text(),
        name: text(),
        description: text(),
        parts: few(part()),
        metadata: metadata(),
        extensions: few(text()),
    })
}

fn state() -> BoxedStrategy<TaskState> {
    (0..=8u8).prop_map(|number: u8| serde_json::from_value(number.into()).unwrap()).boxed()
}

fn status() -> BoxedStrategy<TaskStatus> {
    fields!(TaskStatus { state: state(), message: option::of(message()), timestamp: timestamp() })
}

pub(super) fn task() -> BoxedStrategy<Task> {
    fields!(Task {
        id: text(),
        context_id: text(),
        status: status(),
        artifacts: few(artifact()),
        history: few(message()),
        metadata: metadata(),
    })
}

fn update() -> BoxedStrategy<Item> {
    let status = fields!(StatusUpdate {
        task_id: text(),
        context_id: text(),
        status: status(),
        metadata: metadata(),
        goes_on: Just(false),
    });
    let artifact = fields!(ArtifactUpdate {
        task_id: text(),
        context_id: text(),
        artifact: artifact(),
        append: any::<bool>(),
        last_chunk: any::<bool>(),
        metadata: metadata(),
    });
    prop_oneof![status.prop_map(Item::StatusUpdate), artifact.prop_map(Item::ArtifactUpdate)]
        .boxed()
}

fn push_config() -> BoxedStrategy<PushConfig> {
    fields!(PushConfig {
        tenant: text(),
        id: text(),
        task_id: id(),
        url: text(),
        token: text(),
        authentication: option::of(fields!(Authentication { scheme: text(), credentials: text() })),
    })
}

/// Sets only the fields that `operation` has in A2A, where several share a struct.
pub(super) fn request(operation: Operation) -> BoxedStrategy<Request> {
    let length = || option::of(count());
    let send = || {
        let configuration = fields!(SendConfiguration {
            accepted_output_modes: few(text()),
            push: option::of(push_config()),
            history_length: length(),
            return_immediately: any::<bool>(),
        });
        fields!(SendRequest {
            tenant: text(),
            message: message(),
            configuration: configuration,
            metadata: metadata(),
        })
    };
    let task = |length, metadata| {
        fields!(TaskRequest {
            tenant: text(),
            id: id(),
            history_length: length,
            metadata: metadata
        })
    };
    let push = |config, size, token| {
        fields!(PushRequest {
            tenant: text(),
            task_id: id(),
            id: config,
            page_size: size,
            page_token: token,
        })
    };
    let empty = || Just(String::new()).boxed();
    let one_push = || push(id(), Just(0).boxed(), empty());
    match operation {
        Operation::Send => send().prop_map(Request::Send).boxed(),
        Operation::Stream => send().prop_map(Request::Stream).boxed(),
        Operation::Get => task(length().boxed(), Just(None).boxed()).prop_map(Request::Get).boxed(),
        Operation::Cancel => {
            task(Just(None).boxed(), metadata().boxed()).prop_map(Request::Cancel).boxed()
        }
        Operation::Subscribe => {
            task(Just(None).boxed(), Just(None).boxed()).prop_map(Request::Subscribe).boxed()
        }
        Operation::List => fields!(ListRequest {
            tenant: text(),
            context_id: text(),
            status: state(),
            page_size: length(),
            page_token: text(),
            history_length: length(),
            status_timestamp_after: timestamp(),
            include_artifacts: any::<bool>(),
        })
        .prop_map(Request::List)
        .boxed(),
        Operation::CreatePush => push_config().prop_map(Request::CreatePush).boxed(),
        Operation::GetPush => one_push().prop_map(Request::GetPush).boxed(),
        Operation::ListPush => push(empty(), count(), text()).prop_map(Request::ListPush).boxed(),
        Operation::DeletePush => one_push().prop_map(Request::DeletePush).boxed(),
        Operation::ExtendedCard => {
            text().prop_map(|tenant| Request::ExtendedCard(CardRequest { tenant })).boxed()
        }
    }
}

pub(super) fn response(operation: Operation) -> BoxedStrategy<Response> {
    let answer = || prop_oneof![task().prop_map(Item::Task), message().prop_map(Item::Message)];
    match operation {
        Operation::Send => answer().prop_map(Response::Item).boxed(),
        Operation::Stream | Operation::Subscribe => {
            prop_oneof![answer(), update()].prop_map(Response::Item).boxed()
        }
        Operation::Get | Operation::Cancel => task().prop_map(Response::Task).boxed(),
        Operation::List => fields!(TaskPage {
            tasks: few(task()),
            next_page_token: text(),
            page_size: count(),
            total_size: count(),
        })
        .prop_map(Response::Tasks)
        .boxed(),
        Operation::CreatePush | Operation::GetPush => {
            push_config().prop_map(Response::Push).boxed()
        }
        Operation::ListPush => {
            let page = fields!(PushPage { configs: few(push_config()), next_page_token: text() });
            page.prop_map(Response::Pushes).boxed()
        }
        Operation::DeletePush => Just(Response::Empty {}).boxed(),
        Operation::ExtendedCard => agent_card().prop_map(Response::Card).boxed(),
    }
}

/// A tidy card, as [`card::read`] leaves one: no padded text, blank entry or repeated interface.
pub(super) fn agent_card() -> BoxedStrategy<AgentCard> {
    let word = || text().prop_map(|text| format!("<{text}>")).boxed();
    let optional = || prop_oneof![Just(String::new()), word()];
    let interface = fields!(Interface {
        url: word(),
        protocol_binding: select(&Binding::ALL[..]).prop_map(|it| it.name().to_owned()),
        protocol_version: select(&Version::ALL[..]).prop_map(|it| it.name().to_owned()),
        tenant: optional(),
    });
    let distinct = |mut interfaces: Vec<Interface>| {
        (interfaces.iter_mut().zip('a'..)).for_each(|(it, suffix)| it.url.push(suffix));
        interfaces
    };
    let extension = fields!(Extension {
        uri: word(),
        description: optional(),
        required: any::<bool>(),
        params: metadata(),
    });
    let capabilities = fields!(Capabilities {
        streaming: any::<bool>(),
        push_notifications: any::<bool>(),
        extended_agent_card: any::<bool>(),
        extensions: few(extension),
    });
    let skill = fields!(Skill {
        id: word(),
        name: optional(),
        description: optional(),
        tags: few(word()),
        examples: few(word()),
        input_modes: few(word()),
        output_modes: few(word()),
    });
    let provider = option::of(fields!(Provider { organization: word(), url: word() }));
    let about = (word(), optional(), optional(), optional(), optional(), provider);
    let offer = (vec(interface, 0..4).prop_map(distinct), capabilities, few(skill));
    (about, offer, few(word()), few(word()), any::<bool>())
        .prop_map(|(about, offer, default_input_modes, default_output_modes, is_secured)| {
            let (name, description, version, documentation_url, icon_url, provider) = about;
            let (supported_interfaces, capabilities, skills) = offer;
            let mut card = AgentCard {
                name,
                description,
                version,
                provider,
                documentation_url,
                icon_url,
                supported_interfaces,
                capabilities,
                default_input_modes,
                default_output_modes,
                skills,
                ..AgentCard::default()
            };
            if is_secured {
                card::require_token(&mut card, &[]);
                card::sign(&mut card, "key", "https://example.com/keys", |_| [7; 64]);
            }
            card
        })
        .boxed()
}

pub(super) fn event() -> BoxedStrategy<Event> {
    use Cause::*;
    let turn = fields!(Turn {
        message: message(),
        accepted_output_modes: few(text()),
        metadata: metadata(),
        extensions: few(text()),
        key: text(),
        digest: text(),
        headers: proptest::collection::btree_map(text(), text(), 0..2),
        source: text(),
        groups: few(text()),
        timestamp: timestamp(),
    });
    let causes = vec![
        LoneMessage,
        Waiting,
        CancelRefused,
        Refused,
        Backend,
        Deadline,
        UnknownOutcome,
        Limit,
    ];
    let cause = option::of(select(causes));
    let change = fields!(StatusChange {
        status: status(),
        metadata: metadata(),
        cause: cause,
        worker: option::of(any::<[u8; 32]>().prop_map(crate::NodeId)),
        history: few(fields!(Inserted { after: 0..9usize, message: message() })),
        extends: any::<bool>(),
        goes_on: any::<bool>(),
        asks_in_artifacts: any::<bool>()
    });
    let chunk = fields!(Chunk {
        artifact: artifact(),
        append: any::<bool>(),
        last_chunk: any::<bool>(),
        metadata: metadata(),
    });
    let update = prop_oneof![
        turn.prop_map(Update::Turn),
        change.prop_map(Update::Status),
        chunk.prop_map(Update::Artifact),
        object().prop_map(Update::Metadata),
    ];
    let id = fields!(EventId { epoch: any::<u32>(), sequence: any::<u64>() });
    fields!(Event { id: id, update: update.prop_map_into() })
}
