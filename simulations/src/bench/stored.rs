//! How a node's costs grow with its store.

use std::cell::RefCell;
use std::slice::from_ref;

use a2a_mesh_proto::Binding;
use a2a_mesh_proto::a2a::{ListRequest, Request, Response, TaskRequest};
use anyhow::{bail, ensure};

use super::Findings;
use super::client::{Caller, drive, lasting, output, times};
use super::findings::percentile;
use super::server::{Rig, Server, echo};

const PAGE: u32 = 50;

pub(super) async fn measure(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let node = rig.node(echo()).await?;
    let ids = RefCell::default();
    let sizes = [100_000, 1_000_000].map(|size| rig.options.count(size));
    let small = costs(rig, &node, &ids, sizes[0]).await?;
    let large = costs(rig, &node, &ids, sizes[1]).await?;
    for (name, (small, large)) in ["send", "get", "list"].iter().zip(small.into_iter().zip(large)) {
        findings.add(format_args!("{name} at {} tasks: CPU", sizes[0]), small, "µs");
        findings.add(format_args!("{name} at {} tasks: CPU", sizes[1]), large, "µs");
        findings
            .add(format_args!("{name}, large store / small: CPU"), large / small, "×")
            .at_most(1.5);
    }
    findings.add("large store: memory", node.resident_mb()?, "MB").at_most(150.0);
    findings.add("large store: disk", node.stored_mb()?, "MB");

    // In the midst of load, so that there is a log to replay and tasks to recover.
    let callers = Caller::many(&node, Some("echo"), Binding::JsonRpc);
    ids.take();
    let send = async |caller: &Caller| caller.echo().await.map(|id| ids.borrow_mut().push(id));
    let load = drive(from_ref(&node), &callers, || true, send);
    tokio::time::timeout(rig.options.time(1.0), load).await.ok().transpose()?;
    let (node, ready) = rig.crash(node).await?;
    let caller = Caller::new(&node, Some("echo"), Binding::JsonRpc);
    for acknowledged in ids.take() {
        get(&caller, acknowledged).await?;
    }
    findings.add("large store: ready after SIGKILL", ready.as_secs_f64(), "s").at_most(1.0);
    Ok(())
}

/// Fills the store to `size`, and returns the CPU of a send, a get and a page.
async fn costs(
    rig: &Rig,
    node: &Server,
    ids: &RefCell<Vec<String>>,
    size: usize,
) -> anyhow::Result<[f64; 3]> {
    let nodes = from_ref(node);
    let callers = Caller::many(node, Some("echo"), Binding::JsonRpc);
    let send = async |caller: &Caller| caller.echo().await.map(|id| ids.borrow_mut().push(id));
    let any = || ids.borrow()[rand::random_range(0..ids.borrow().len())].clone();
    let list = async |caller: &Caller| {
        let request = ListRequest { page_size: Some(PAGE), ..ListRequest::default() };
        let Response::Tasks(page) = caller.call(Request::List(request)).await? else {
            bail!("a list was answered with something else");
        };
        let listed = page.tasks.len();
        let total = page.total_size as usize;
        ensure!(
            (listed, total) == (PAGE as usize, ids.borrow().len()),
            "a page has {listed} of {total} tasks"
        );
        Ok(())
    };
    let lacking = size.saturating_sub(ids.borrow().len());
    drive(nodes, &callers, times(lacking), &send).await?;
    let mut rounds = [const { Vec::new() }; 3];
    let time = rig.options.time(1.5);
    for _ in 0..rig.options.rounds {
        rounds[0].push(drive(nodes, &callers, times(rig.options.count(5000)), &send).await?.cpu_us);
        rounds[1].push(
            drive(nodes, &callers, lasting(time), async |it| get(it, any()).await).await?.cpu_us,
        );
        rounds[2].push(drive(nodes, &callers, lasting(time), &list).await?.cpu_us);
    }
    Ok(rounds.map(|mut values| percentile(&mut values, 0.5)))
}

async fn get(caller: &Caller, id: String) -> anyhow::Result<()> {
    match caller.call(Request::Get(TaskRequest::new(&id))).await? {
        Response::Task(task) if task.id == id && output(&task).is_some() => Ok(()),
        other => bail!("a get was answered with {other:?}"),
    }
}
