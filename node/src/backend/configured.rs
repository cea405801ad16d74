//! What this node's config adds to any backend.

use std::sync::Arc;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_proto::a2a::{AgentCard, Skill};
use a2a_mesh_proto::event::Turn;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};

use crate::screen::Screen;

pub(super) struct Configured {
    pub(super) inner: Arc<dyn Backend>,
    pub(super) screen: Arc<Screen>,
    pub(super) skills: Vec<Skill>,
}

#[async_trait]
impl Backend for Configured {
    fn run(&self, job: Job, mut turn: Turn) -> Reports {
        if !job.is_handed {
            return self.inner.run(job, turn);
        }
        let (inner, screen) = (self.inner.clone(), self.screen.clone());
        let screened = async move {
            turn.headers = screen.headers(|name| turn.headers.get(name).map(String::as_str));
            match screen.check(&turn.message).await {
                Ok(()) => inner.run(job, turn),
                Err(why) => stream::iter([Report::Invalid(format!(
                    "the worker refused the message: {why}"
                ))])
                .boxed(),
            }
        };
        screened.flatten_stream().boxed()
    }

    fn reattach(&self, job: Job) -> Reports {
        self.inner.reattach(job)
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        let mut card = self.inner.probe().await?;
        for skill in &self.skills {
            if card.skills.iter().all(|own| own.id != skill.id) {
                card.skills.push(skill.clone());
            }
        }
        Ok(card)
    }
}
