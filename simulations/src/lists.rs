//! Reads the callers' lists of tasks, page by page, once the mesh has settled.

use std::collections::BTreeMap;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_proto::a2a::{ListRequest, Request, Response};
use futures::{StreamExt, stream};

use crate::history::{Listing, Story};
use crate::plan::Plan;
use crate::testbed::{Failure, Testbed};

/// The target that names no agent.
pub(crate) const WHOLE_NODE: &str = "/";
const AT_ONCE: usize = 8;
/// Few enough tasks to a page that most lists have several.
const PAGES: u32 = 4;
const MAX_PAGE_SIZE: u32 = 100;

/// Each caller lists its tasks at each of their homes: those of each target, and all of them.
pub(crate) async fn read(plan: &Plan, testbed: &dyn Testbed, stories: &[Story]) -> Vec<Listing> {
    let mut counts = BTreeMap::<_, u32>::new();
    for (order, story) in plan.orders.iter().zip(stories) {
        let Some((_, home)) = story.task else { continue };
        for target in [WHOLE_NODE, &story.target] {
            *counts.entry((order.caller.clone(), home, target.to_owned())).or_default() += 1;
        }
    }
    let list = |((caller, node, target), tasks): ((String, usize, String), u32)| async move {
        let page_size = tasks.div_ceil(PAGES).min(MAX_PAGE_SIZE);
        let ids = all_pages(testbed, &caller, node, &target, page_size).await;
        Listing { caller, node, target, ids }
    };
    stream::iter(counts).map(list).buffered(AT_ONCE).collect().await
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
