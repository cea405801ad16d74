//! Reads the callers' lists of tasks, page by page: now and then during the faults, and once more
//! when the mesh has settled.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_proto::a2a::{ListRequest, Request, Response};
use futures::{StreamExt, stream};
use rand::seq::IndexedRandom;
use tokio::time::timeout;

use crate::history::{Listing, Story};
use crate::stage::Stage;
use crate::testbed::{Failure, Testbed};

/// The target that names no agent.
pub(crate) const WHOLE_NODE: &str = "/";
const AT_ONCE: usize = 8;
/// Few enough tasks to a page that most lists have several.
const PAGES: u32 = 4;
const MAX_PAGE_SIZE: u32 = 100;
const READ_EVERY: Duration = Duration::from_secs(10);

/// Each caller lists its tasks through one node: those of each target, and all of them.
pub(crate) async fn read_all(stage: &Stage, stories: &[Story]) {
    let mut lists = BTreeMap::new();
    for (order, story) in stage.plan.orders.iter().zip(stories) {
        let Some((_, home)) = story.task else { continue };
        for target in [WHOLE_NODE, &story.target] {
            let key = (order.owner.clone(), target.to_owned());
            lists.entry(key).or_insert((order.caller.clone(), home, 0)).2 += 1;
        }
    }
    let list = |((owner, target), (caller, node, tasks)): ((_, String), (String, _, u32))| async move {
        let page_size = tasks.div_ceil(PAGES).min(MAX_PAGE_SIZE);
        let ids = all_pages(&*stage.testbed, &caller, node, &target, page_size).await;
        stage.history.lock().listings.push(Listing { owner, node, target, ids, asked: None });
    };
    stream::iter(lists).for_each_concurrent(AT_ONCE, list).await;
}

/// A task that changes between two pages may be on neither, so only a list of one page is noted.
pub(crate) async fn keep_reading(stage: &Stage) {
    let mut dice = stage.plan.dice("lists");
    while let Some(order) = stage.plan.orders.choose(&mut dice)
        && let Some(&node) = order.through.choose(&mut dice)
    {
        stage.clock.sleep(READ_EVERY).await;
        let asked = Some(stage.clock.now());
        let owner = order.owner.clone();
        let list = all_pages(&*stage.testbed, &order.caller, node, WHOLE_NODE, MAX_PAGE_SIZE);
        match timeout(READ_EVERY, list).await {
            Ok(Ok(ids)) if ids.len() >= MAX_PAGE_SIZE as usize => return,
            Ok(ids @ Ok(_)) => {
                let target = WHOLE_NODE.into();
                stage.history.lock().listings.push(Listing { owner, node, target, ids, asked });
            }
            _ => {}
        }
    }
}

async fn all_pages(
    testbed: &dyn Testbed,
    caller: &str,
    node: usize,
    target: &str,
    page_size: u32,
) -> Result<Vec<String>, Failure> {
    let target = Target::of_tenant(target.trim_start_matches('/'));
    let call = Call { caller: caller.into(), is_authenticated: true, target, ..Call::default() };
    let mut list = ListRequest { page_size: Some(page_size), ..ListRequest::default() };
    let mut ids = Vec::new();
    loop {
        let Body::One(response) =
            testbed.call(node, call.clone(), Request::List(list.clone())).await?
        else {
            return Err(Failure::Broken);
        };
        let Response::Tasks(page) = *response else { return Err(Failure::Broken) };
        ids.extend(page.tasks.into_iter().map(|task| task.id));
        if page.next_page_token.is_empty() {
            return Ok(ids);
        }
        list.page_token = page.next_page_token;
    }
}
