//! What this node's config adds to any backend.

use std::sync::Arc;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_common::screen::Screen;
use a2a_mesh_proto::a2a::{AgentCard, Skill};
use a2a_mesh_proto::caller::fits;
use a2a_mesh_proto::event::Turn;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};

pub(super) struct Configured {
    pub(super) inner: Arc<dyn Backend>,
    pub(super) screen: Arc<Screen>,
    pub(super) skills: Vec<Skill>,
    /// Patterns for the ids of the card's own skills.
    pub(super) hidden_skills: Vec<String>,
}

impl Configured {
    /// Keeps the headers that this node forwards. The home may list others.
    fn screened(&self, mut job: Job) -> Job {
        let given = std::mem::take(&mut job.stored.headers);
        job.stored.headers = self.screen.headers(|name| given.get(name).map(String::as_str));
        job
    }
}

#[async_trait]
impl Backend for Configured {
    fn run(&self, job: Job, mut turn: Turn) -> Reports {
        if !job.is_handed {
            return self.inner.run(job, turn);
        }
        let inner = self.inner.clone();
        let screen = self.screen.clone();
        let job = self.screened(job);
        turn.headers.clone_from(&job.stored.headers);
        let screened = async move {
            let Err(error) = screen.check(&turn.message).await else { return inner.run(job, turn) };
            let why = format!("the worker refused the message: {error}");
            let report = match job.turn {
                1 => Report::Invalid(why),
                _ => Report::AnswerRefused { error: error.kind.because(why), is_waiting: true },
            };
            stream::iter([report]).boxed()
        };
        screened.flatten_stream().boxed()
    }

    fn reattach(&self, job: Job) -> Reports {
        self.inner.reattach(self.screened(job))
    }

    fn has_own_ids(&self) -> bool {
        self.inner.has_own_ids()
    }

    fn is_forgetful(&self) -> bool {
        self.inner.is_forgetful()
    }

    fn is_vacant(&self) -> bool {
        self.inner.is_vacant()
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        let mut card = self.inner.probe().await?;
        card.skills.retain(|skill| !self.hidden_skills.iter().any(|it| fits(it, &skill.id)));
        for skill in &self.skills {
            if card.skills.iter().all(|own| own.id != skill.id) {
                card.skills.push(skill.clone());
            }
        }
        Ok(card)
    }
}
