//! The tools' arguments, as `tools.json` describes them, and the messages that they make.

use a2a_mesh_common::media::media_type_of;
use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{Content, Message, Part, TaskState};
use a2a_mesh_proto::json::{Json, Object};
use serde::Deserialize;

/// Some hosts add a made-up argument to a tool that needs none, so others are let be.
#[derive(Deserialize)]
pub(super) struct Agents {
    pub(super) query: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Delegate {
    pub(super) agent: String,
    pub(super) message: Option<String>,
    pub(super) data: Option<Object>,
    pub(super) metadata: Option<Object>,
    pub(super) conversation: Option<String>,
    pub(super) wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    pub(super) task_id: String,
    pub(super) message: Option<String>,
    pub(super) data: Option<Object>,
    pub(super) metadata: Option<Object>,
    pub(super) wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tasks {
    state: Option<String>,
    pub(super) conversation: Option<String>,
    pub(super) page: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AboutTask {
    pub(super) task_id: String,
    pub(super) wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SendFile {
    pub(super) peer: String,
    uri: String,
    name: Option<String>,
    mime_type: Option<String>,
    text: Option<String>,
    agent_id: Option<String>,
}

/// Models write an empty string for an argument that they do not need.
pub(super) fn given(argument: Option<String>) -> Option<String> {
    argument.filter(|it| !it.is_empty())
}

/// Data goes alone if there is no text, as agents that ask for an approval expect.
pub(super) fn message(
    text: Option<String>,
    data: Option<Object>,
    metadata: Option<Object>,
) -> Result<Message, Error> {
    let parts = match (text, data) {
        (None, None) => {
            return Err(Error::invalid(
                "arguments",
                "missing field `message`, or `data` in its place",
            ));
        }
        (Some(text), None) => vec![Part { metadata, ..Part::text(text) }],
        (text, Some(data)) => {
            let data = Part { metadata, ..Part::new(Content::Data(data.as_json().clone())) };
            given(text).map(Part::text).into_iter().chain([data]).collect()
        }
    };
    Ok(Message { parts, ..Message::default() })
}

impl Tasks {
    pub(super) fn state(&self) -> Result<TaskState, Error> {
        use TaskState::*;
        let Some(name) = given(self.state.clone()) else { return Ok(Unspecified) };
        let states = [
            Submitted,
            Working,
            InputRequired,
            AuthRequired,
            Completed,
            Failed,
            Canceled,
            Rejected,
        ];
        states.into_iter().find(|state| state.name() == name).ok_or_else(|| {
            let names = states.map(TaskState::name).join(", ");
            Error::invalid("state", format!("must be one of {names}"))
        })
    }
}

impl SendFile {
    pub(super) fn message(self) -> Message {
        let in_url =
            || Some(url::Url::parse(&self.uri).ok()?.path_segments()?.next_back()?.to_owned());
        let filename = self.name.clone().or_else(in_url).unwrap_or_default();
        let file = Part {
            filename,
            media_type: self.mime_type.unwrap_or_default(),
            ..Part::new(Content::Url(self.uri))
        };
        let file = Part { media_type: media_type_of(&file), ..file };
        let parts = self
            .text
            .filter(|text| !text.is_empty())
            .map(Part::text)
            .into_iter()
            .chain([file])
            .collect();
        Message { parts, ..Message::default() }.with_agent_id(self.agent_id.map(|id| Json::of(&id)))
    }
}
