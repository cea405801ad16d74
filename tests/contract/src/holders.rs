//! What a store must do that nodes share.

use a2a_mesh_actors::store::{
    Head, Renewal, SharedStore, Standing, StoreError, Subscription, Write,
};
use a2a_mesh_proto::a2a::PushConfig;
use a2a_mesh_proto::{NodeId, Version};

use crate::tasks::{is_stale, log, write};
use crate::{Checked, NODES};

type Stores<'a> = [&'a dyn SharedStore; 2];

fn edited(mut write: Write, edit: impl FnOnce(&mut Head)) -> Write {
    write.head.as_mut().map(edit);
    write
}

async fn renew(store: &dyn SharedStore, backend: &str) -> Result<Standing, StoreError> {
    store.renew(Renewal { backends: vec![backend.into()], takes_tasks: true }).await
}

async fn holder(store: &dyn SharedStore, name: &str) -> Result<Option<NodeId>, StoreError> {
    Ok(store.holdings(vec![name.into()]).await?.pop().and_then(|it| it.holder))
}

pub(crate) async fn a_write_that_is_made_again_is_stored_once([store, _]: Stores<'_>) -> Checked {
    let name = "repeated";
    let first = write(name, 1, 0, "first");
    let [second, third] = [1, 2].map(|turn| {
        edited(Write { events: [].into(), ..write(name, 1, 1, "") }, |it| it.record.turn = turn)
    });
    for write in [&first, &first, &second, &second, &third] {
        store.commit(write.clone()).await?;
    }
    assert!(is_stale(store, second).await, "it has been overtaken on its way");
    assert_eq!(log(store, name).await?, ["first"]);
    assert_eq!(store.load(&name.into()).await?.map(|it| it.0.turn), Some(2));
    Ok(())
}

pub(crate) async fn a_key_is_one_tasks_at_any_node([a, b]: Stores<'_>) -> Checked {
    let keyed = |name| edited(write(name, 1, 0, "pay"), |it| it.record.owner = "payer".into());
    let winner = match futures::join!(a.commit(keyed("here")), b.commit(keyed("there"))) {
        (Ok(()), Err(StoreError::KeyTaken)) => "here",
        (Err(StoreError::KeyTaken), Ok(())) => "there",
        outcomes => return Err(StoreError::Failed(format!("{outcomes:?}"))),
    };
    assert_eq!(a.stored(vec!["here".into(), "there".into()]).await?, [winner.into()]);
    assert_eq!(
        b.find("payer".into(), "0123456789abcdef".into()).await?.map(|it| it.id),
        Some(winner.into())
    );
    Ok(())
}

pub(crate) async fn only_the_holder_writes_and_it_can_pass_the_task_on(
    [a, b]: Stores<'_>,
) -> Checked {
    let name = "passed";
    renew(a, "").await?;
    renew(b, "").await?;
    a.commit(write(name, 1, 0, "first")).await?;
    assert!(is_stale(b, write(name, 9, 1, "not its own")).await);
    a.commit(edited(write(name, 1, 1, "passing"), |it| it.record.holder = Some(NODES[1]))).await?;
    assert!(is_stale(a, write(name, 9, 2, "no longer its own")).await);
    assert!(renew(b, "").await?.has_given && !a.active().await?.contains(&name.into()));
    assert_eq!(b.given().await?, [name.into()]);
    b.commit(write(name, 2, 2, "taken")).await?;
    assert_eq!(b.given().await?, []);
    assert_eq!(log(a, name).await?, ["first", "passing", "taken"]);
    Ok(())
}

pub(crate) async fn what_a_node_held_is_shared_out_and_waits_for_its_backend(
    [a, b]: Stores<'_>,
) -> Checked {
    let config = PushConfig {
        task_id: "free".into(),
        id: "hook".into(),
        url: "http://hook/".into(),
        ..PushConfig::default()
    };
    let push = Some(Subscription { config, version: Version::V1, cursor: 0, failures: 0 });
    a.commit(Write { push, ..write("free", 1, 0, "first") }).await?;
    let begun = |head: &mut Head| {
        head.record.worker = Some(head.record.home);
        head.record.backend = "ledger".into();
    };
    a.commit(edited(write("bound", 1, 0, "first"), begun)).await?;
    assert!(b.due(9, Vec::new()).await?.is_empty());

    a.leave().await?;
    assert_eq!([holder(b, "free").await?, holder(b, "bound").await?], [Some(NODES[1]); 2]);
    assert_eq!(b.due(9, Vec::new()).await?.len(), 1);
    assert!(is_stale(a, write("free", 9, 1, "late")).await);

    assert!(renew(a, "ledger").await?.had_lapsed && renew(b, "").await?.has_released);
    assert_eq!(
        [holder(b, "free").await?, holder(b, "bound").await?],
        [Some(NODES[1]), Some(NODES[0])]
    );
    assert!(is_stale(a, write("bound", 1, 1, "from before it was away")).await);
    Ok(())
}
