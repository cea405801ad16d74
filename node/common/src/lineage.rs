//! Links a task that an agent delegates to the turn during which it did so.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What a turn passes on to the tasks that it delegates. Its JSON form is stored: add optional
/// fields, and rename none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lineage {
    pub chain: Vec<String>,
    pub traceparent: Option<String>,
}

/// The OpenClaw sessions that are running a turn of this node. A tool call names only its session.
#[derive(Clone, Default)]
pub struct OpenClawSessions(Arc<Mutex<HashMap<String, Run>>>);

struct Run {
    id: String,
    lineage: Lineage,
}

/// The session is listed until this is dropped.
pub struct Running {
    sessions: OpenClawSessions,
    run: String,
}

impl OpenClawSessions {
    pub fn lineage(&self, session: &str) -> Option<Lineage> {
        self.0.lock().get(&session.to_lowercase()).map(|run| run.lineage.clone())
    }

    pub fn enter(&self, session: &str, run: &str, lineage: Lineage) -> Running {
        self.0.lock().insert(session.into(), Run { id: run.into(), lineage });
        Running { sessions: self.clone(), run: run.into() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.sessions.0.lock().retain(|_, run| run.id != self.run);
    }
}
