//! An agent that answers with the parts that it was sent.

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_proto::a2a::{AgentCard, Artifact, TaskState};
use a2a_mesh_proto::event::{Chunk, Turn};
use async_trait::async_trait;
use futures::{StreamExt, stream};

pub(super) struct Echo;

#[async_trait]
impl Backend for Echo {
    fn run(&self, _: Job, turn: Turn) -> Reports {
        let artifact = Artifact {
            artifact_id: "echo".into(),
            parts: turn.message.parts,
            ..Artifact::default()
        };
        let chunk = Chunk { artifact, last_chunk: true, ..Chunk::default() };
        let reports = [
            Report::state(TaskState::Working),
            Report::Chunk(chunk),
            Report::state(TaskState::Completed),
        ];
        stream::iter(reports).boxed()
    }

    fn reattach(&self, _: Job) -> Reports {
        stream::iter([Report::Lost("the node stopped while the turn was running".into())]).boxed()
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        let any = vec!["*/*".to_owned()];
        Ok(AgentCard {
            description: "Answers with what it is sent.".into(),
            default_input_modes: any.clone(),
            default_output_modes: any,
            ..AgentCard::default()
        })
    }
}
