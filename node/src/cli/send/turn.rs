//! Begins a turn for a client command.

use std::sync::Arc;

use a2a_mesh_client::{Client, Extras, Following, News, Question};
use a2a_mesh_proto::a2a::{Request, SendRequest, TaskRequest};

use super::outcome::Outcome;

/// Starts a turn. An answer to a task carries both of its ids, since agents may need either.
pub(in crate::cli) async fn converse(
    client: &Arc<Client>,
    mut send: SendRequest,
    extras: Extras,
) -> anyhow::Result<(Outcome, News)> {
    if send.message.task_id.is_empty() {
        return Ok((
            Outcome::default(),
            client.converse(send, Following { extras, ..Following::default() }),
        ));
    }
    let get = Request::Get(TaskRequest::new(&send.message.task_id));
    let task = client.task(get, &Extras { idempotency_key: None, ..extras.clone() }).await?;
    if send.message.context_id.is_empty() {
        send.message.context_id.clone_from(&task.context_id);
    }
    // Otherwise a node's stream leaves the earlier turns out, and --json prints the whole task.
    send.configuration.history_length = Some(i32::MAX.unsigned_abs());
    let question = Question::of(&task.status);
    let news = client.converse(send, Following { extras, question, stop: None });
    Ok((Outcome::after(task), news))
}
