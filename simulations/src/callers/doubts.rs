//! The calls that a caller does not need, and that try the mesh: repeats, reads through other
//! nodes, and a stranger's.

use std::time::Duration;

use a2a_mesh_proto::a2a::{Part, Request, TaskRequest};
use rand::RngExt;
use tokio::time::timeout;

use super::{Caller, Reply};
use crate::history::Op;

/// How long a caller looks out for a node that starts, to repeat its send there.
const START_WAIT: Duration = Duration::from_secs(15);
/// The longest pause between two reads.
const WATCH_PAUSE: Duration = Duration::from_secs(4);
/// How often a task is read after its caller has seen it end.
const LATE_READS: usize = 4;

impl Caller<'_> {
    /// Repeats a keyed send at once, and again at a node that has just started. Then it reuses the key.
    pub(super) async fn repeat(&self) {
        if !self.order.has_key || !self.order.is_repeated {
            return;
        }
        let mut send = self.message(1, "", true);
        send.message.message_id.push_str("-again");
        self.ask(self.any_node(), Op::Repeat, None, Request::Send(send.clone())).await;
        if let Ok(node) = timeout(START_WAIT, self.stage.next_start()).await
            && self.order.through.contains(&node)
        {
            self.ask(node, Op::Repeat, None, Request::Send(send.clone())).await;
        }
        send.message.parts.push(Part::text("and more"));
        self.ask(self.any_node(), Op::Reuse, None, Request::Send(send)).await;
    }

    /// Reads the task through one node after another, whatever faults are under way.
    pub(super) async fn watch(&self, id: &str, home: usize) {
        let mut late_reads = 0;
        for read in (0..).take_while(|_| self.order.is_watched) {
            late_reads += usize::from(self.story.lock().end().is_some());
            if late_reads > LATE_READS || self.is_hopeless(home, read) {
                return;
            }
            let pause = self.dice.lock().random_range(Duration::ZERO..WATCH_PAUSE);
            self.stage.clock.sleep(pause).await;
            self.ask(self.any_node(), Op::Watch, None, Request::Get(TaskRequest::new(id))).await;
        }
    }

    pub(super) async fn snoop(&self, id: &str, home: usize) {
        if self.order.is_snooped {
            let task = TaskRequest::new(id);
            let request = match self.dice.lock().random_range(0..4) {
                0 => Request::Get(task),
                1 => Request::Cancel(task),
                2 => Request::Subscribe(task),
                _ => Request::Send(self.message(2, id, true)),
            };
            let reply = self.ask(self.home_or_any(home), Op::Snoop, None, request).await;
            if let Reply::Stream(mut open) = reply {
                self.read(&mut open).await;
            }
        }
    }
}
