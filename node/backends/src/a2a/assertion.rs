//! Tells an `a2a` agent who is calling.

use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::backend::Job;
use a2a_mesh_client::User;
use a2a_mesh_common::signer::Signer;
use a2a_mesh_proto::TaskId;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

/// Calls within one second share an assertion, and its life allows for the two machines' clocks.
const ASSERTION_SECONDS: i64 = 120;

/// Makes the assertions for one agent.
#[derive(Clone)]
pub(super) struct Asserter {
    pub(super) agent: Arc<str>,
    /// Absent if the agent is not to be told.
    pub(super) signer: Option<Arc<OnceLock<Signer>>>,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    sub: &'a str,
    groups: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a TaskId>,
    iat: i64,
    exp: i64,
}

impl Asserter {
    pub(super) fn user(&self, job: &Job) -> User {
        let user = self.asserting(job.owner.clone(), job.groups.clone(), Some(job.task.clone()));
        User { token: job.token.clone(), ..user }
    }

    /// For the node's own check of its credentials. No caller's name has a plus.
    pub(super) fn prober(&self) -> User {
        self.asserting("node+probe".into(), Vec::new(), None)
    }

    fn asserting(&self, caller: String, groups: Vec<String>, task: Option<TaskId>) -> User {
        let Some(signer) = self.signer.clone() else { return User::default() };
        let agent = self.agent.clone();
        let last = Mutex::new(None::<(i64, String)>);
        let assert = move || {
            let iat = Timestamp::now().as_second();
            let mut last = last.lock();
            if let Some((_, same)) = last.as_ref().filter(|it| it.0 == iat) {
                return Some(same.clone());
            }
            let claims = Claims {
                iss: "a2a-mesh",
                aud: &agent,
                sub: &caller,
                groups: &groups,
                task: task.as_ref(),
                iat,
                exp: iat + ASSERTION_SECONDS,
            };
            Some(last.insert((iat, signer.get()?.jwt(&claims))).1.clone())
        };
        User { assertion: Some(Box::new(assert)), ..User::default() }
    }
}
