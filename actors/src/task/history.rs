//! Finds the messages that an agent's own task has, and the node's task lacks.

use std::collections::{BTreeMap, VecDeque};

use a2a_mesh_proto::a2a::{Message, Part, Role};
use a2a_mesh_proto::event::Inserted;
use a2a_mesh_proto::json;
use sha2::{Digest, Sha256};

/// The messages of `agents` that are not among `own`, each placed after the last one that is.
///
/// A message is known by its id, or else by its content: some agents give the messages that they
/// store other ids than those that they streamed or were sent.
pub(super) fn missing(own: &[&Message], agents: Vec<Message>) -> Vec<Inserted> {
    let mut places = vec![None; agents.len()];
    let mut is_matched = vec![false; own.len()];
    for key in [id, content] {
        if !places.contains(&None) {
            break;
        }
        let mut index = BTreeMap::<_, VecDeque<_>>::new();
        for (at, message) in own.iter().enumerate().filter(|(at, _)| !is_matched[*at]) {
            index.entry(key(message)).or_default().push_back(at);
        }
        index.remove(&Vec::new());
        for (place, message) in places.iter_mut().zip(&agents).filter(|(it, _)| it.is_none()) {
            *place = index.get_mut(&key(message)).and_then(VecDeque::pop_front);
            place.iter().for_each(|at| is_matched[*at] = true);
        }
    }
    // What follows the last message in common comes last, since it may be the answer.
    let tail = places.iter().rposition(Option::is_some).map_or(0, |at| at + 1);
    let mut after = 0;
    let mut inserted = Vec::new();
    for (index, (place, message)) in places.into_iter().zip(agents).enumerate() {
        match place {
            Some(at) => after = after.max(at + 1),
            None if index >= tail => inserted.push(Inserted { after: own.len(), message }),
            None => inserted.push(Inserted { after, message }),
        }
    }
    inserted
}

fn id(message: &Message) -> Vec<u8> {
    message.message_id.clone().into_bytes()
}

fn content(message: &Message) -> Vec<u8> {
    let bare: Vec<_> = message.parts.iter().map(|it| Part::new(it.content.clone())).collect();
    Sha256::digest(json::encode(&(message.role == Role::User, Part::joined(&bare)))).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each message is written as `id:text`.
    fn lacking(own: &str, agents: &str) -> Vec<(usize, String)> {
        let message = |word: &str| {
            let (id, text) = word.split_once(':').unwrap();
            Message { message_id: id.into(), ..Message::from_agent(text) }
        };
        let [own, agents] = [own, agents].map(|it| it.split(' ').map(message).collect::<Vec<_>>());
        let found = missing(&Vec::from_iter(&own), agents);
        found.into_iter().map(|it| (it.after, it.message.text())).collect()
    }

    #[test]
    fn what_is_missing_keeps_its_place() {
        let found = lacking("1:ask 3:done", "0:earlier 1:ask 2:tool 3:done 4:late");
        assert_eq!(found, [(0, "earlier".into()), (1, "tool".into()), (2, "late".into())]);
    }

    #[test]
    fn the_agents_last_message_comes_after_progress_that_it_does_not_keep() {
        assert_eq!(lacking("1:ask 2:busy", "1:ask 3:answer"), [(2, "answer".into())]);
    }

    #[test]
    fn a_message_under_another_id_is_not_missing() {
        assert_eq!(lacking("1:ask 2:ha 3:ha", "a:ask b:ha c:ha d:ha"), [(3, "ha".into())]);
    }
}
