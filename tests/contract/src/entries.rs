//! Claims and places. Each case has subjects of its own.

use a2a_mesh_actors::store::{Content, Entries, Entry, Share, Subject, Write};
use a2a_mesh_proto::NodeId;
use jiff::Timestamp;

use crate::Checked;
use crate::tasks::write;

const ALL: Subject = Subject(u128::MAX);

fn claim(subject: u128, task: &str) -> Entry {
    Entry {
        subject: Subject(subject),
        task: task.into(),
        agent: "coder".into(),
        worker: None,
        version: 0,
        content: Content { target: "skill.code".into(), digest: task.into() },
    }
}

fn place(subject: u128, agent: &str, version: u64) -> Entry {
    Entry {
        agent: agent.into(),
        worker: Some(NodeId([version as u8; 32])),
        version,
        ..claim(subject, "task")
    }
}

pub(crate) async fn the_first_claim_stands_until_it_is_void(store: &dyn Entries) -> Checked {
    let [first, second] = ["first", "second"].map(|task| claim(1, task));
    let for_another_agent = Entry { agent: "search".into(), ..second.clone() };
    for (claim, void, holder) in [
        (&first, None, &first),
        (&first, None, &first),
        (&for_another_agent, Some("third"), &first),
        (&second, Some("first"), &second),
    ] {
        let held = store.claim(claim.clone(), void.map(Into::into).into_iter().collect()).await?;
        assert_eq!(held, std::slice::from_ref(holder));
        assert_eq!(store.entries(Subject(1)).await?, held);
    }
    // What is copied from other keepers may hold both the winner of a race and its loser.
    store.add_entries(vec![first.clone(), second.clone()]).await?;
    assert_eq!(store.entries(Subject(1)).await?, [first, second]);
    Ok(())
}

pub(crate) async fn the_latest_place_of_each_agent_stands(store: &dyn Entries) -> Checked {
    store.add_entries(vec![place(2, "a", 5), place(2, "b", 1), place(2, "a", 7)]).await?;
    store.add_entries(vec![Entry { task: "late".into(), ..place(2, "a", 6) }]).await?;
    assert_eq!(store.entries(Subject(2)).await?, [place(2, "a", 7), place(2, "b", 1)]);
    Ok(())
}

pub(crate) async fn a_page_ends_with_all_of_a_subject(store: &dyn Entries) -> Checked {
    let high = u128::MAX - 9;
    let entries =
        [claim(high + 1, "a"), claim(high + 2, "a"), claim(high + 2, "b"), claim(high + 3, "a")];
    store.add_entries(entries.to_vec()).await?;
    assert_eq!(store.entries_between(Subject(high), ALL, 2).await?, entries[..3]);
    assert_eq!(
        store.entries_between(Subject(high + 1), Subject(high + 2), 9).await?,
        entries[1..3]
    );
    Ok(())
}

pub(crate) async fn a_tasks_own_entries_are_unsent_until_they_are_marked(
    store: &dyn Entries,
) -> Checked {
    let entries = vec![place(3, "a", 1), place(4, "a", 1)];
    let sent_claim = Some(claim(5, "placed"));
    let first = write("placed", 1, 0, "first");
    store.commit(Write { entries: entries.clone(), sent_claim, ..first }).await?;
    assert_eq!(store.entries(Subject(5)).await?, [claim(5, "placed")]);
    assert_eq!(store.unsent(Subject(0), 9).await?, entries);
    assert_eq!(store.unsent(Subject(3), 9).await?, entries[1..]);
    // That an earlier version was sent says nothing of a later one.
    store
        .commit(Write { entries: vec![place(4, "a", 2)], ..write("placed", 1, 1, "moved") })
        .await?;
    store.mark_sent(entries).await?;
    assert_eq!(store.unsent(Subject(0), 9).await?, [place(4, "a", 2)]);
    Ok(())
}

pub(crate) async fn old_places_are_deleted_and_old_claims_are_not(store: &dyn Entries) -> Checked {
    let long_ago = Timestamp::UNIX_EPOCH;
    assert_eq!(store.forget_places(long_ago, 99).await?, 0);
    assert_eq!(store.old_claims(long_ago, 99).await?, []);
    assert_eq!(store.forget_places(Timestamp::MAX, 1).await?, 1);
    store.forget_places(Timestamp::MAX, 99).await?;
    let mut claims = store.entries_between(Subject(0), ALL, 99).await?;
    assert!(claims.len() > 1 && claims.iter().all(|it| it.version == 0));
    assert_eq!(store.old_claims(Timestamp::MAX, 99).await?.len(), claims.len());

    let renewed = claims.split_off(claims.len() - 1);
    store.review_claims(claims, renewed.clone()).await?;
    assert_eq!(store.old_claims(Timestamp::MAX, 99).await?, renewed);
    Ok(())
}

pub(crate) async fn a_share_is_kept(store: &dyn Entries) -> Checked {
    assert_eq!(store.share().await?, Share::default());
    for share in [Share::WHOLE, Share { sure: 7, ..Share::WHOLE }] {
        store.set_share(share).await?;
        assert_eq!(store.share().await?, share);
    }
    Ok(())
}
