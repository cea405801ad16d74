//! The plugin's task files, each one A2A 0.3 task, as ended tasks of the store.

use std::path::Path;

use a2a_mesh_actors::store::{Entry, Fence, Head, Record, Stage, Store, Subject, Write};
use a2a_mesh_common::data_dir::{DataDir, node_of};
use a2a_mesh_common::settings::names::ANONYMOUS;
use a2a_mesh_common::settings::read_text;
use a2a_mesh_proto::a2a::{Message, Operation, Response, Role, Task, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Chunk, Event, EventId, StatusChange, Turn, Update};
use a2a_mesh_proto::{NodeId, Version, jsonrpc};
use a2a_mesh_store::{FolderStore, NodeStore, Overview};
use anyhow::Context;
use jiff::Timestamp;

use super::PEERS_CALLER;
use crate::config::Config;

/// Returns how many it has stored, and how many were there already.
pub(crate) async fn tasks(
    folder: &Path,
    config: &Config,
    notes: &mut Vec<String>,
) -> anyhow::Result<(usize, usize)> {
    let opened =
        std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()));
    let (files, data_dir) =
        match opened.and_then(|files| Ok((files, DataDir::open(&config.data_dir())?))) {
            Ok(opened) => opened,
            Err(error) => {
                notes.push(format!("no task is imported: {error:#}"));
                return Ok((0, 0));
            }
        };
    let (key, store) = FolderStore::open(&data_dir, false)?;
    let node = node_of(&key);
    let owner = if config.server.anonymous { ANONYMOUS } else { PEERS_CALLER };
    let mut files: Vec<_> = files
        .flatten()
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|it| it == "json"))
        .collect();
    files.sort();
    let mut imported = 0;
    let mut known = 0;
    for path in files {
        match read(&path) {
            Err(why) => {
                notes.push(format!("{} is corrupt, and is left out: {why}", path.display()))
            }
            Ok(task) if !store.summaries(vec![task.id.to_string()]).await?.is_empty() => known += 1,
            Ok(task) => {
                store
                    .commit(write(task, owner, config.default_agent().unwrap_or_default(), node))
                    .await?;
                imported += 1;
            }
        }
    }
    store.close().await;
    Ok((imported, known))
}

fn read(path: &Path) -> Result<Task, String> {
    let text = read_text(path).map_err(|error| error.to_string())?;
    serde_json::from_str::<serde::de::IgnoredAny>(&text).map_err(|error| error.to_string())?;
    match jsonrpc::decode_response(
        Version::V03,
        Operation::Get,
        format!(r#"{{"result":{text}}}"#).as_bytes(),
    )
    .flatten()
    {
        Ok(Response::Task(task)) if !task.id.is_empty() => Ok(task),
        Ok(_) => Err("it has no id".into()),
        Err(error) => Err(error.message),
    }
}

/// The events that add up to `task`. Nothing can finish one that is unfinished, so that fails.
fn write(task: Task, owner: &str, agent: String, node: NodeId) -> Write {
    let Task { id, context_id, mut status, artifacts, mut history, metadata } = task;
    let updated = status.timestamp.unwrap_or_else(Timestamp::now);
    let mut cause = None;
    // The view adds the status's message to the history by itself.
    history.retain(|message| status.message.as_ref() != Some(message));
    if !status.state.is_terminal() {
        let why = Message::from_agent(format!(
            "the task was {} when the plugin stopped, so its outcome is unknown",
            status.state
        ));
        status.message = Some(Message { message_id: format!("{id}-end"), ..why });
        status.state = TaskState::Failed;
        cause = Some(Cause::UnknownOutcome);
    }
    let state = status.state;
    let timestamp = Some(updated);
    let said = |message: Message| match message.role {
        Role::Agent => Update::Status(StatusChange {
            status: TaskStatus { state: TaskState::Working, message: Some(message), timestamp },
            ..StatusChange::default()
        }),
        _ => Update::Turn(Turn { message, timestamp, ..Turn::default() }),
    };
    let made = artifacts
        .into_iter()
        .map(|artifact| Update::Artifact(Chunk { artifact, last_chunk: true, ..Chunk::default() }));
    let end = Update::Status(StatusChange {
        status: TaskStatus { timestamp, ..status },
        cause,
        ..StatusChange::default()
    });
    let updates = history
        .into_iter()
        .map(said)
        .chain(made)
        .chain(metadata.map(Update::Metadata))
        .chain([end]);
    let record = Record {
        worker: Some(node),
        turn: 1,
        deadline: updated,
        ..Record::new(id.as_str().into(), node, owner.into(), agent, context_id)
    };
    let conversation = Subject::conversation(owner, &record.context_id);
    let version = updated.as_millisecond().max(1).unsigned_abs();
    let empty = Write::new(record.id.clone());
    Write {
        fence: Some(Fence::default()),
        entries: vec![Entry::place(conversation, &record, node, version)],
        events: (1..)
            .zip(updates)
            .map(|(sequence, update)| Event {
                id: EventId { epoch: 1, sequence },
                update: update.into(),
            })
            .collect(),
        head: Some(Head {
            record,
            outline: None,
            state,
            is_copy: false,
            is_void: false,
            updated,
            stage: Stage::Ended { at: updated },
        }),
        ..empty
    }
}
