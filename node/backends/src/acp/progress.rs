//! Turns what a coding agent says about one task into reports. It does no I/O.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use a2a_mesh_actors::backend::Report;
use a2a_mesh_proto::a2a::{Content, Part, TaskState};
use a2a_mesh_proto::event::Chunk;
use a2a_mesh_proto::json::{self, Json, Object};
use agent_client_protocol::v1::schema::{
    ContentBlock, EmbeddedResourceResource, Plan, PlanEntryStatus, SessionUpdate, StopReason,
    ToolCall, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use base64::prelude::*;

use crate::a2a::INCOMPLETE;
use crate::command::chunk;
use crate::status::status;

#[derive(Default)]
pub(super) struct Progress {
    has_answer: bool,
    /// The agent has done something since its last words.
    needs_break: bool,
    is_thinking: bool,
    /// Those that have not ended.
    calls: HashMap<ToolCallId, (ToolCall, usize)>,
    edited: BTreeSet<PathBuf>,
    /// The bytes of those two. Each call's share stands beside it.
    pub(super) size: usize,
    /// Why the task may lack something.
    gap: Option<String>,
}

impl Progress {
    pub(super) fn hear(&mut self, update: SessionUpdate) -> Option<Report> {
        let is_thought = matches!(update, SessionUpdate::AgentThoughtChunk(_));
        let was_thinking = std::mem::replace(&mut self.is_thinking, is_thought);
        let text = match update {
            SessionUpdate::AgentMessageChunk(it) => return self.say(it.content),
            SessionUpdate::AgentThoughtChunk(_) if !was_thinking => "the agent is thinking".into(),
            SessionUpdate::ToolCall(call) => self.follow(call.into())?,
            SessionUpdate::ToolCallUpdate(update) => self.follow(update)?,
            SessionUpdate::Plan(plan) => list(&plan),
            _ => return None,
        };
        self.needs_break |= !is_thought;
        Some(status(TaskState::Working, Some(text), None))
    }

    pub(super) fn note_gap(&mut self, why: String) {
        self.gap.get_or_insert(why);
    }

    fn say(&mut self, content: ContentBlock) -> Option<Report> {
        let part = match part_of(content) {
            Ok(part) if part.as_text() == Some("") => return None,
            Ok(part) => part,
            Err(why) => {
                self.note_gap(why.into());
                return None;
            }
        };
        let has_break = std::mem::take(&mut self.needs_break) && self.has_answer;
        let parts = match part.as_text() {
            Some(text) if has_break => vec![Part::text(format!("\n\n{text}"))],
            _ => vec![part],
        };
        Some(self.answer(parts, false))
    }

    fn answer(&mut self, parts: Vec<Part>, last_chunk: bool) -> Report {
        let append = std::mem::replace(&mut self.has_answer, true);
        Report::Chunk(Chunk { append, last_chunk, ..chunk("answer", parts) })
    }

    /// The call as it stands after `update`, which has only what has changed.
    pub(super) fn call(&mut self, update: ToolCallUpdate) -> &ToolCall {
        let id = update.tool_call_id;
        let (call, size) =
            self.calls.entry(id.clone()).or_insert_with(|| (ToolCall::new(id, "a tool"), 0));
        call.update(update.fields);
        self.size -= std::mem::replace(size, json::encode(call).len());
        self.size += *size;
        if call.status == ToolCallStatus::Completed && call.kind == ToolKind::Edit {
            let new = paths(call).into_iter().filter(|it| self.edited.insert(it.into()));
            self.size += new.map(|it| it.as_os_str().len()).sum::<usize>();
        }
        call
    }

    /// A line about the call, if it has got any further.
    fn follow(&mut self, update: ToolCallUpdate) -> Option<String> {
        let id = update.tool_call_id.clone();
        let before = self.calls.get(&id).map(|(it, _)| it.status);
        let ToolCall { title, status, .. } = self.call(update);
        let (stage, has_ended) = match status {
            ToolCallStatus::InProgress => ("running", false),
            ToolCallStatus::Completed => ("done", true),
            ToolCallStatus::Failed => ("failed", true),
            _ => ("pending", false),
        };
        let line = (before != Some(*status)).then(|| format!("{title:.500}: {stage}"));
        if has_ended {
            self.size -= self.calls.remove(&id).map_or(0, |(_, size)| size);
        }
        line
    }

    /// The files below `work` that it has edited, relative to that.
    pub(super) fn edited(&self, work: &Path) -> BTreeSet<PathBuf> {
        self.edited.iter().filter_map(|it| below(work, it)).collect()
    }

    /// `reason` may be an error, which is the task's reason for failing.
    pub(super) fn end(mut self, reason: Result<StopReason, String>) -> Vec<Report> {
        let reason = match reason {
            Ok(reason) => reason,
            Err(why) => return vec![Report::Failed(why)],
        };
        let mut stopped = |limit| {
            self.gap = Some(format!("the agent reached its limit of {limit}"));
            (TaskState::Completed, None)
        };
        let (state, why) = match reason {
            StopReason::EndTurn => (TaskState::Completed, None),
            StopReason::MaxTokens => stopped("tokens"),
            StopReason::MaxTurnRequests => stopped("requests to its model"),
            StopReason::Refusal => (TaskState::Rejected, Some("the agent refused to go on".into())),
            StopReason::Cancelled => (TaskState::Canceled, None),
            other => (TaskState::Failed, Some(format!("the agent stopped ({other:?})"))),
        };
        let metadata = self.gap.take().map(|it| Object::default().with(INCOMPLETE, Json::of(&it)));
        let last = self.has_answer.then(|| self.answer(vec![Part::text("")], true));
        last.into_iter().chain([status(state, why, metadata)]).collect()
    }
}

/// The files that `call` says it works on.
pub(super) fn paths(call: &ToolCall) -> BTreeSet<&Path> {
    let diffs = call.content.iter().filter_map(|it| match it {
        ToolCallContent::Diff(diff) => Some(&*diff.path),
        _ => None,
    });
    call.locations.iter().map(|it| &*it.path).chain(diffs).collect()
}

/// `path` relative to `work`, if it is below that. It does not look for links.
pub(super) fn below(work: &Path, path: &Path) -> Option<PathBuf> {
    let path = work.join(path).strip_prefix(work).ok()?.to_owned();
    path.components().all(|it| matches!(it, Component::Normal(_))).then_some(path)
}

fn list(plan: &Plan) -> String {
    let lines = plan.entries.iter().map(|entry| {
        let mark = match entry.status {
            PlanEntryStatus::Completed => 'x',
            PlanEntryStatus::InProgress => '>',
            _ => ' ',
        };
        format!("\n[{mark}] {}", entry.content)
    });
    format!("plan:{}", lines.collect::<String>())
}

fn part_of(content: ContentBlock) -> Result<Part, &'static str> {
    const UNKNOWN: &str = "the agent sent a kind of content that this node does not know";
    let (data, media_type) = match content {
        ContentBlock::Text(it) => return Ok(Part::text(it.text)),
        // Such a link means something only on the agent's machine, so it is no file part.
        ContentBlock::ResourceLink(it) => return Ok(Part::text(it.uri)),
        ContentBlock::Image(it) => (it.data, it.mime_type),
        ContentBlock::Audio(it) => (it.data, it.mime_type),
        ContentBlock::Resource(it) => match it.resource {
            EmbeddedResourceResource::TextResourceContents(it) => return Ok(Part::text(it.text)),
            EmbeddedResourceResource::BlobResourceContents(it) => {
                (it.blob, it.mime_type.unwrap_or_default())
            }
            _ => return Err(UNKNOWN),
        },
        _ => return Err(UNKNOWN),
    };
    let bytes =
        BASE64_STANDARD.decode(data).map_err(|_| "the agent sent a file that is not base64")?;
    Ok(Part { media_type, ..Part::new(Content::Raw(bytes.into())) })
}
