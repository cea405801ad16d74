//! Whatever a task's events are, an outline and the spans that it asks for give the whole task.

use a2a_mesh_proto::a2a::{Artifact, Message, Part, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Chunk, EventId, Inserted, StatusChange, Turn, Update};
use a2a_mesh_proto::json::{self, Json, Object};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn text(dice: &mut SmallRng) -> String {
    let length = [1, 1, 1, 3_000, 20_000][dice.random_range(0..5)];
    dice.random_range(0..1000).to_string() + &".".repeat(length)
}

fn metadata(dice: &mut SmallRng) -> Object {
    Object::default().with(["a", "b"][dice.random_range(0..2)], Json::of(&text(dice)))
}

fn update(dice: &mut SmallRng) -> Update {
    let message = Message::from_agent(text(dice));
    match dice.random_range(0..10) {
        0 => Update::Turn(Turn { message, ..Turn::default() }),
        1 => Update::Metadata(metadata(dice)),
        2..6 => {
            let artifact_id = dice.random_range(0..3).to_string();
            let artifact = Artifact {
                artifact_id,
                parts: vec![Part::text(text(dice))],
                ..Artifact::default()
            };
            Update::Artifact(Chunk { artifact, append: dice.random(), ..Chunk::default() })
        }
        _ => {
            let state = if dice.random() { TaskState::Working } else { TaskState::InputRequired };
            let inserted = Inserted {
                after: dice.random_range(0..6),
                message: Message::from_agent(text(dice)),
            };
            Update::Status(StatusChange {
                status: TaskStatus {
                    state,
                    message: dice.random::<bool>().then_some(message),
                    timestamp: None,
                },
                worker: None,
                metadata: dice.random_bool(0.2).then(|| metadata(dice)),
                cause: [Some(Cause::Retried), Some(Cause::Moved), None, None, None, None]
                    [dice.random_range(0..6)],
                history: Vec::from_iter(dice.random_bool(0.3).then_some(inserted)),
                extends: dice.random_bool(0.2),
                asks_in_artifacts: dice.random_bool(0.2),
                goes_on: false,
            })
        }
    }
}

fn fold<'a>(mut view: View, events: impl IntoIterator<Item = &'a Event>) -> View {
    events.into_iter().for_each(|event| view.apply(event));
    view
}

#[test]
fn an_outline_is_small_and_loses_nothing() {
    let record = Record::example();
    for seed in 0..300 {
        let dice = &mut SmallRng::seed_from_u64(seed);
        let event =
            |sequence| Event { id: EventId { epoch: 1, sequence }, update: update(dice).into() };
        let log: Vec<_> = (1..=seed % 30).map(event).collect();
        let whole = fold(View::whole(&record), &log).task;
        let mut outline = fold(View::new(&record), &log);
        if outline.is_outline() {
            let stored = json::encode(&outline);
            assert!(stored.len() < 64 * 1024, "seed {seed}");
            outline = json::decode(stored.as_bytes(), "").unwrap();
        }
        for history in [None, Some(0), Some(1), Some(3)] {
            let reading =
                Reading::new(outline.clone(), Wanted { history, artifacts: seed % 2 == 0 });
            let read = fold(View::whole(&record), log.iter().filter(|it| reading.span.has(it)));
            let mut wanted = whole.clone().with_history(history);
            wanted.artifacts.retain(|_| reading.wanted.artifacts);
            assert!(
                reading.join(Some(read), &Record::example(), None) == wanted,
                "seed {seed}, history {history:?}"
            );
        }
    }
}
