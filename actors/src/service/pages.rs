//! The pages of a list of tasks: where one ends, and how several nodes' pages make one.

use std::cmp::Reverse;

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::{Task, TaskPage};
use jiff::Timestamp;

pub(super) const DEFAULT_PAGE_SIZE: u32 = 50;

/// A task's position in a list, which is the same on every node.
type Position = (Timestamp, TaskId);

/// One page from several nodes' pages. It ends no later than any of them that has more to come.
pub(super) fn merge(pages: Vec<TaskPage>, page_size: u32) -> TaskPage {
    let position =
        |task: &Task| (task.status.timestamp.unwrap_or_default(), TaskId::from(&*task.id));
    let mut end = pages.iter().filter_map(|page| read_token(&page.next_page_token)).max();
    let total_size = pages.iter().fold(0, |total, page| page.total_size.saturating_add(total));
    let mut tasks: Vec<_> = pages.into_iter().flat_map(|page| page.tasks).collect();
    tasks.retain(|task| end.as_ref().is_none_or(|end| position(task) >= *end));
    tasks.sort_by_cached_key(|task| Reverse(position(task)));
    let mut seen = std::collections::BTreeSet::new();
    tasks.retain(|task| seen.insert(task.id.clone()));
    if tasks.len() > page_size as usize {
        tasks.truncate(page_size as usize);
        end = tasks.last().map(position);
    }
    TaskPage {
        tasks,
        next_page_token: end.as_ref().map(token).unwrap_or_default(),
        page_size,
        total_size,
    }
}

pub(super) fn token((updated, id): &Position) -> String {
    format!("{}.{id}", updated.as_millisecond())
}

pub(super) fn read_token(token: &str) -> Option<Position> {
    let (updated, id) = token.split_once('.')?;
    Some((Timestamp::from_millisecond(updated.parse().ok()?).ok()?, id.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(second: i64) -> Position {
        (Timestamp::constant(second, 0), second.to_string().as_str().into())
    }

    /// Each task is named for the second of its last update.
    fn page(seconds: &[i64], has_more: bool) -> TaskPage {
        let task = |second: &i64| {
            let mut task = Task { id: second.to_string(), ..Task::default() };
            task.status.timestamp = Some(position(*second).0);
            task
        };
        let end = seconds.last().filter(|_| has_more).map(|last| token(&position(*last)));
        let tasks = seconds.iter().map(task).collect();
        TaskPage { tasks, next_page_token: end.unwrap_or_default(), ..TaskPage::default() }
    }

    #[test]
    fn a_merged_page_ends_where_the_first_node_with_more_to_come_does() {
        let merged = merge(vec![page(&[9, 7], true), page(&[8, 7, 3], false)], 10);
        assert_eq!(merged.tasks, page(&[9, 8, 7], true).tasks);
        assert_eq!(read_token(&merged.next_page_token), Some(position(7)));
    }

    #[test]
    fn a_merged_page_is_cut_to_size_and_has_a_token_only_if_more_follows() {
        let pages = || vec![page(&[9, 7], false), page(&[8], false)];
        assert_eq!(read_token(&merge(pages(), 2).next_page_token), Some(position(8)));
        assert_eq!(merge(pages(), 3).next_page_token, "");
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn page_tokens() {
        a2a_mesh_fuzz::target!(["1893456000000.task"], |bytes| {
            if let Some(position) = read_token(&String::from_utf8_lossy(bytes)) {
                assert_eq!(read_token(&token(&position)), Some(position));
            }
        });
    }
}
