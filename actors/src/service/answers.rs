//! What the caller of a later turn is shown, where that differs from the task as it is stored.

use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{Artifact, Item, Response, Task};
use futures::StreamExt;

use super::call::{Answer, Body, ItemStream};
use crate::memory::Account;
use crate::task::notice;

/// Gives the caller of an answer that the agent refused the error that it would have had directly.
pub(super) fn with_refusal(Answer { body, extensions }: Answer) -> Result<Answer, Error> {
    let refusal = |item: &Item| match item {
        Item::Task(task) => notice::refusal(&task.status),
        Item::StatusUpdate(update) => notice::refusal(&update.status),
        Item::Message(_) | Item::ArtifactUpdate(_) => None,
    };
    let body = match body {
        Body::One(response) => match &*response {
            Response::Item(item) if let Some(error) = refusal(item) => return Err(error),
            _ => Body::One(response),
        },
        Body::Stream(items) => Body::Stream(Box::pin(async_stream::try_stream! {
            for await item in items {
                let (id, item) = item?;
                refusal(&item).map_or(Ok(()), Err)?;
                yield (id, item);
            }
        })),
    };
    Ok(Answer { body, extensions })
}

/// Takes the earlier turns' artifacts out of `task`, the first item of an answer's stream. Clients
/// take all that it holds for new, and would ask the user the question again that was just answered.
///
/// `rest` is the rest of the stream. A chunk that continues an earlier artifact brings it whole, so
/// they are kept for as long as the stream lasts, and counted.
pub(super) fn without_earlier_output(
    task: &mut Task,
    rest: ItemStream,
    account: &Account,
) -> ItemStream {
    let mut withheld: Vec<Artifact> = std::mem::take(&mut task.artifacts);
    let counted = account.charge(withheld.iter().map(Artifact::size).sum());
    let complete = move |mut item: Result<(_, Item), Error>| {
        let _counted = &counted;
        if let Ok((_, Item::ArtifactUpdate(update))) = &mut item
            && let Some(at) =
                withheld.iter().position(|it| it.artifact_id == update.artifact.artifact_id)
        {
            let mut whole = withheld.swap_remove(at);
            if std::mem::take(&mut update.append) {
                whole.extend(&update.artifact);
                update.artifact = whole;
            }
        }
        item
    };
    rest.map(complete).boxed()
}
