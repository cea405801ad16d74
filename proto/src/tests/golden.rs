//! The JSON that stores hold and other releases read. A change here needs a migration.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::a2a::*;
use crate::event::{Cause, Chunk, StatusChange, Turn, Update};
use crate::json;

#[track_caller]
fn pin<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, lines: &[&str]) {
    let text = lines.concat();
    assert_eq!(json::encode(&value), text);
    assert_eq!(read::<T>(&text), value);
}

fn read<T: DeserializeOwned>(text: &str) -> T {
    json::decode(text.as_bytes(), "").unwrap()
}

#[test]
fn a_turn() {
    let message = Message {
        message_id: "m".into(),
        context_id: "c".into(),
        task_id: "t".into(),
        role: Role::User,
        parts: vec![Part::text("hé")],
        metadata: read("{}"),
        extensions: vec!["urn:a".into()],
        reference_task_ids: vec!["r".into()],
    };
    let turn = Turn {
        message,
        accepted_output_modes: vec!["text/plain".into()],
        metadata: read(r#"{"k":1}"#),
        extensions: vec!["urn:b".into()],
        key: "k".into(),
        groups: Vec::new(),
        digest: String::new(),
        headers: [("h".into(), "v".into())].into(),
        source: "10.0.0.1".into(),
        timestamp: "2026-01-02T03:04:05.678Z".parse().ok(),
    };
    let stored = [
        r#"{"turn":{"message":{"messageId":"m","contextId":"c","taskId":"t","role":"ROLE_USER","#,
        r#""parts":[{"text":"hé"}],"metadata":{},"extensions":["urn:a"],"#,
        r#""referenceTaskIds":["r"]},"acceptedOutputModes":["text/plain"],"metadata":{"k":1},"#,
        r#""extensions":["urn:b"],"key":"k","headers":{"h":"v"},"source":"10.0.0.1","#,
        r#""timestamp":"2026-01-02T03:04:05.678Z"}}"#,
    ];
    pin(Update::Turn(turn), &stored);
}

#[test]
fn a_status() {
    let status = TaskStatus {
        state: TaskState::Canceled,
        message: Some(Message::from_agent("late")),
        timestamp: "2026-01-02T03:04:05Z".parse().ok(),
    };
    let change = StatusChange {
        status,
        metadata: read("{}"),
        cause: Some(Cause::Deadline),
        ..StatusChange::default()
    };
    let stored = [
        r#"{"status":{"status":{"state":"TASK_STATE_CANCELED","#,
        r#""message":{"role":"ROLE_AGENT","parts":[{"text":"late"}]},"#,
        r#""timestamp":"2026-01-02T03:04:05Z"},"metadata":{},"cause":"deadline"}}"#,
    ];
    pin(Update::Status(change), &stored);
}

#[test]
fn the_causes() {
    use Cause::*;
    let stored = [
        r#"["lone-message","waiting","cancel-refused","refused","backend","deadline","#,
        r#""unknown-outcome","limit"]"#,
    ];
    let all =
        [LoneMessage, Waiting, CancelRefused, Refused, Backend, Deadline, UnknownOutcome, Limit];
    pin(all, &stored);
    assert_eq!(read::<Cause>(r#""from-a-later-release""#), Other);
}

#[test]
fn an_artifact() {
    let file = Part {
        content: Content::Raw(vec![0xfb, 0xff].into()),
        filename: "f".into(),
        media_type: "image/png".into(),
        metadata: read("{}"),
    };
    let artifact = Artifact {
        artifact_id: "a".into(),
        name: "n".into(),
        description: "d".into(),
        parts: vec![
            file,
            Part::new(Content::Url("u".into())),
            Part::new(Content::Data(read("null"))),
        ],
        metadata: read("{}"),
        extensions: vec!["urn:a".into()],
    };
    let chunk = Chunk { artifact, append: true, last_chunk: true, metadata: read("{}") };
    let stored = [
        r#"{"artifact":{"artifact":{"artifactId":"a","name":"n","description":"d","parts":["#,
        r#"{"raw":"+/8=","filename":"f","mediaType":"image/png","metadata":{}},{"url":"u"},"#,
        r#"{"data":null}],"metadata":{},"extensions":["urn:a"]},"#,
        r#""append":true,"lastChunk":true,"metadata":{}}}"#,
    ];
    pin(Update::Artifact(chunk), &stored);
}

#[test]
fn metadata() {
    pin(Update::Metadata(read(r#"{"z":1.0,"a":null}"#)), &[r#"{"metadata":{"z":1.0,"a":null}}"#]);
}

#[test]
fn a_push_config() {
    let config = PushConfig {
        tenant: "x".into(),
        id: "p".into(),
        task_id: "t".into(),
        url: "https://example.com/hook".into(),
        token: "k".into(),
        authentication: Some(Authentication { scheme: "Bearer".into(), credentials: "c".into() }),
    };
    let stored = [
        r#"{"tenant":"x","id":"p","taskId":"t","url":"https://example.com/hook","token":"k","#,
        r#""authentication":{"scheme":"Bearer","credentials":"c"}}"#,
    ];
    pin(config, &stored);
}
