//! Tasks, their logs and the fence. Each case has a task and an owner of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use a2a_mesh_actors::store::{
    Fence, Head, Proposal, Query, Record, Span, Stage, Store, StoreError, View, Write,
};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::{Artifact, Message, TaskState};
use a2a_mesh_proto::event::{Chunk, Event, EventId, Turn, Update};
use jiff::Timestamp;

use crate::Checked;

fn turn(text: &str) -> Turn {
    Turn { message: Message::from_agent(text), ..Turn::default() }
}

fn head(name: &str) -> Head {
    let record = Record::new(name.into(), NodeId([1; 32]), name.into(), "coder".into(), "c".into());
    Head {
        record: Record { key: Some("0123456789abcdef".into()), ..record },
        outline: None,
        state: TaskState::Submitted,
        is_copy: false,
        is_void: false,
        updated: Timestamp::UNIX_EPOCH,
        stage: Stage::Active,
    }
}

fn all_of(owner: &str) -> Query {
    Query {
        owner: owner.into(),
        agents: None,
        context_id: None,
        with_copies: false,
        state: None,
        since: None,
        before: None,
        limit: 10,
    }
}

fn fence(term: u32, sequence: u64) -> Fence {
    static WRITES: AtomicU64 = AtomicU64::new(1);
    Fence { term, sequence, serial: WRITES.fetch_add(1, Ordering::Relaxed) }
}

/// Adds an event that says `text` to the task `name`, after the event `sequence`.
pub(crate) fn write(name: &str, term: u32, sequence: u64, text: &str) -> Write {
    let event = Event {
        id: EventId { epoch: 1, sequence: sequence + 1 },
        update: Update::Turn(turn(text)).into(),
    };
    Write {
        fence: Some(fence(term, sequence)),
        head: Some(head(name)),
        events: Arc::from([event]),
        ..Write::new(name.into())
    }
}

pub(crate) async fn log(store: &dyn Store, name: &str) -> Result<Vec<String>, StoreError> {
    let page = store.events_after(&name.into(), 0, usize::MAX).await?;
    let text = |(_, event): (_, Event)| match &*event.update {
        Update::Turn(turn) => turn.message.text(),
        other => format!("{other:?}"),
    };
    Ok(page.events.into_iter().map(text).collect())
}

pub(crate) async fn is_stale(store: &dyn Store, write: Write) -> bool {
    matches!(store.commit(write).await, Err(StoreError::Stale))
}

pub(crate) async fn a_write_with_a_stale_fence_stores_nothing(store: &dyn Store) -> Checked {
    let name = "fenced";
    assert!(is_stale(store, write(name, 5, 1, "a task that is not there")).await);
    store.commit(write(name, 5, 0, "first")).await?;
    // A write with no head raises the term too.
    store.commit(Write { head: None, ..write(name, 7, 1, "second") }).await?;
    for (term, sequence) in [(6, 2), (7, 0), (7, 1), (7, 3), (9, 1)] {
        let mut stale = Write { replaces: true, ..write(name, term, sequence, "stale") };
        stale.head.iter_mut().for_each(|it| it.record.turn = 99);
        assert!(is_stale(store, stale).await, "term {term} after event {sequence}");
    }
    let stored =
        store.load(&name.into()).await?.map(|(it, view)| (it.term, it.turn, view.cursor.sequence));
    assert_eq!(stored, Some((7, 0, 2)));
    assert_eq!(log(store, name).await?, ["first", "second"]);

    let fence = Some(fence(7, 2));
    store.commit(Write { replaces: true, fence, ..write(name, 7, 0, "anew") }).await?;
    assert_eq!(log(store, name).await?, ["anew"]);
    Ok(())
}

pub(crate) async fn of_two_writes_with_one_fence_only_one_is_stored(store: &dyn Store) -> Checked {
    let name = "raced";
    let mut winners = Vec::new();
    for sequence in 0..8 {
        let [a, b] = ["a", "b"].map(|text| store.commit(write(name, 1, sequence, text)));
        winners.push(match futures::join!(a, b) {
            (Ok(()), Err(StoreError::Stale)) => "a",
            (Err(StoreError::Stale), Ok(())) => "b",
            outcomes => return Err(StoreError::Failed(format!("{outcomes:?}"))),
        });
    }
    assert_eq!(log(store, name).await?, winners);
    Ok(())
}

pub(crate) async fn a_proposal_lasts_as_long_as_its_record_has_it(store: &dyn Store) -> Checked {
    let name = "proposed";
    let proposing = |sequence| {
        let mut write = write(name, 1, sequence, "question");
        write.head.iter_mut().for_each(|it| it.record.proposal = Some(Proposal::of(&turn("yes"))));
        write
    };
    store.commit(write(name, 1, 0, "first")).await?;
    store.commit(Write { proposal: Some(turn("yes").into()), ..proposing(1) }).await?;
    store.commit(proposing(2)).await?;
    assert_eq!(store.proposal(&name.into()).await?, Some(turn("yes")));
    store.commit(write(name, 1, 3, "yes")).await?;
    assert_eq!(store.proposal(&name.into()).await?, None);
    Ok(())
}

pub(crate) async fn a_copy_is_in_no_list_and_has_no_key(store: &dyn Store) -> Checked {
    for (name, is_copy) in [("own", false), ("copy", true)] {
        let stage = Stage::Ended { at: Timestamp::MAX };
        let context = head(name).record.context_id;
        let head = Some(Head { is_copy, stage, ..head(name) });
        store.commit(Write { head, ..write(name, 1, 0, "first") }).await?;
        let query = all_of(name);
        let context_id = Some(context);
        let in_context = store.list(Query { context_id, with_copies: true, ..query.clone() });
        assert_eq!(in_context.await?.1, 1, "{name}");
        let (page, total) = store.list(query).await?;
        let found = store.find(name.into(), "0123456789abcdef".into()).await?;
        assert_eq!([page.len() == 1, total == 1, found.is_some()], [!is_copy; 3], "{name}");
    }
    Ok(())
}

pub(crate) async fn a_task_that_is_purged_takes_no_further_write(store: &dyn Store) -> Checked {
    let name = "purged";
    let head = Some(Head { stage: Stage::Ended { at: Timestamp::UNIX_EPOCH }, ..head(name) });
    store.commit(Write { head, ..write(name, 1, 0, "first") }).await?;
    let ids = || vec![name.into(), "never".into()];
    assert_eq!(store.stored(ids()).await?, [name.into()]);
    assert_eq!(store.purge(Timestamp::constant(1, 0), 10).await?, 1);
    assert!(is_stale(store, write(name, 1, 1, "late")).await);
    assert_eq!(store.stored(ids()).await?, []);
    Ok(())
}

pub(crate) async fn a_purge_takes_all_of_old_tasks_and_nothing_of_their_neighbours(
    store: &dyn Store,
) -> Checked {
    let tasks = [("n1", 0), ("n2", 0), ("n3", 9), ("n4", 0), ("n5", 9)];
    for (name, second) in tasks {
        let mut head =
            Head { stage: Stage::Ended { at: Timestamp::constant(second, 0) }, ..head(name) };
        head.record.owner = "neighbours".into();
        head.record.key = None;
        store.commit(Write { head: Some(head), ..write(name, 1, 0, name) }).await?;
    }
    assert_eq!(store.purge(Timestamp::constant(1, 0), 10).await?, 3);
    assert_eq!(store.list(all_of("neighbours")).await?.1, 2);
    for (name, second) in tasks {
        assert_eq!(log(store, name).await?, Vec::from_iter((second > 0).then_some(name)));
    }
    Ok(())
}

pub(crate) async fn history_and_output_are_replayed_apart(store: &dyn Store) -> Checked {
    let name = "replayed";
    // Small and large events of both kinds, early in the log and late.
    let text = |sequence: u64| {
        format!("{sequence:<0$}", if sequence.is_multiple_of(3) { 5000 } else { 1 })
    };
    let is_chunk = |sequence: &u64| sequence % 2 == 1;
    for sequence in 1..=14 {
        let mut write = write(name, 1, sequence - 1, &text(sequence));
        if is_chunk(&sequence) {
            let artifact = Artifact { artifact_id: text(sequence), ..Artifact::default() };
            let update = Update::Artifact(Chunk { artifact, ..Chunk::default() }).into();
            write.events = [Event { id: write.events[0].id, update }].into();
        }
        store.commit(write).await?;
    }
    let events = store.events_after(&name.into(), 0, usize::MAX).await?.events;
    for (after, until) in [(0, u64::MAX), (0, 5), (3, 12), (8, 14)] {
        for output in [false, true] {
            let span = Span { after, until, output, said: !output };
            let empty = View::new(&head(name).record);
            let mut expected = empty.clone();
            events.iter().filter(|it| span.has(&it.1)).for_each(|it| expected.apply(&it.1));
            assert_eq!(store.replay(&name.into(), span, empty).await?, Some(expected), "{span:?}");
        }
    }
    Ok(())
}
