use std::collections::BTreeSet;

use a2a_mesh_proto::wire::AllowList;
use sha2::{Digest, Sha256};

use super::reconcile::{Occasion, news_among};
use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const SUSPECT_TIMEOUT: Duration = Duration::from_secs(4);
const START: Timestamp = Timestamp::UNIX_EPOCH;

pub(super) fn id(number: u32) -> NodeId {
    NodeId(Sha256::digest(number.to_be_bytes()).into())
}

pub(crate) fn membership(number: u32) -> Membership {
    Membership::new(MembershipSettings {
        store: 0,
        node: id(number),
        invited: None,
        behind_nat: false,
        suspect_timeout: SUSPECT_TIMEOUT,
        forget_after: HOUR,
    })
}

pub(super) fn up(number: u32, incarnation: u64, revision: u64) -> Heard {
    let record = NodeRecord { incarnation, revision, ..NodeRecord::default() };
    Heard {
        verified: Verified {
            node: id(number),
            is_core: true,
            is_outdated: false,
            certified: Vec::new(),
            record: record.into(),
            signed: Signed::default(),
        },
        down_for: None,
    }
}

/// The view of an invited node that can be dialled.
pub(super) fn shop(number: u32) -> Membership {
    let invited = Some(format!("shop-{number}"));
    Membership::new(MembershipSettings { invited, ..membership(number).settings })
}

/// An invited node whose one agent has this `allow` list.
pub(super) fn invited(number: u32, revision: u64, allow: &[&str]) -> Heard {
    let mut heard = up(number, 1, revision);
    let allow = Some(AllowList { callers: allow.iter().map(ToString::to_string).collect() });
    Arc::make_mut(&mut heard.verified.record).agents =
        vec![AgentRecord { allow, ..AgentRecord::default() }];
    heard.verified.is_core = false;
    heard.verified.certified = vec![ANY_AGENT.into()];
    heard
}

fn down(number: u32, time: Duration) -> Heard {
    Heard { down_for: Some(time), ..up(number, 1, 0) }
}

fn state(membership: &Membership, number: u32) -> State {
    membership.get(id(number)).unwrap().state
}

#[test]
fn only_a_later_record_replaces_an_earlier_one() {
    use Learned::*;
    let mut membership = membership(0);
    let learned =
        [(1, 5), (1, 5), (1, 6), (2, 0), (1, 9)].map(|(i, r)| membership.learn(up(1, i, r), START));
    assert_eq!(learned, [Whereabouts, Nothing, Revision, Whereabouts, Nothing]);
}

#[test]
fn an_answer_to_a_suspicion_says_nothing_new_about_where_its_author_is() {
    let mut membership = membership(0);
    membership.learn(up(1, 1, 0), START);
    membership.lose(id(1), START);
    assert_eq!(membership.learn(up(1, 1, 1), START), Learned::Revision);

    membership.lose(id(1), START);
    membership.handle_timeout(START.plus(SUSPECT_TIMEOUT));
    assert_eq!(membership.learn(up(1, 1, 2), START), Learned::Whereabouts, "back from the dead");
    let mut moved = up(1, 1, 3);
    Arc::make_mut(&mut moved.verified.record).addresses.push("/ip4/10.0.0.1/tcp/1".into());
    assert_eq!(membership.learn(moved, START), Learned::Whereabouts);
}

#[test]
fn a_suspect_dies_unless_it_answers_with_a_newer_record() {
    let mut membership = membership(0);
    for number in [1, 2] {
        membership.learn(up(number, 1, 0), START);
        assert!(membership.lose(id(number), START).is_some());
    }
    membership.learn(up(1, 1, 1), START);
    membership.learn(up(2, 1, 0), START);
    assert_eq!(membership.suspect(id(1), (1, 0), START), None, "an answered suspicion is void");
    assert_eq!(membership.suspect(id(1), (9, 0), START), None, "so is one that cannot be answered");
    assert_eq!(membership.poll_timeout(), Some(START.plus(SUSPECT_TIMEOUT)));
    membership.handle_timeout(START.plus(SUSPECT_TIMEOUT));
    assert_eq!([1, 2].map(|number| state(&membership, number)), [State::Alive, State::Dead]);
}

#[test]
fn a_disagreement_is_put_to_the_node_itself_unless_this_one_has_been_away() {
    let outcome = |ours: Heard, theirs: Heard, occasion| {
        let mut membership = membership(0);
        membership.learn(ours, START);
        let (_, gossip) = membership.merge(theirs, occasion, START);
        (state(&membership, 1), gossip.is_some())
    };
    let alive = || up(1, 1, 0);
    let dead = || down(1, Duration::ZERO);
    assert_eq!(outcome(dead(), alive(), Occasion::Returning), (State::Alive, false));
    assert_eq!(outcome(alive(), dead(), Occasion::Returning), (State::Dead, false));
    assert_eq!(outcome(dead(), alive(), Occasion::Rejoining), (State::Alive, false));
    assert_eq!(outcome(alive(), dead(), Occasion::Rejoining), (State::Alive, false));
    assert_eq!(outcome(dead(), alive(), Occasion::Meeting), (State::Dead, true));
    assert_eq!(outcome(alive(), dead(), Occasion::Meeting), (State::Alive, false));
    assert_eq!(outcome(alive(), dead(), Occasion::Settled), (State::Suspect, true));
}

#[test]
fn passing_a_record_on_does_not_prolong_its_life() {
    let mut a = membership(0);
    let mut b = membership(2);
    a.learn(down(1, Duration::ZERO), START);
    let later = START.plus(HOUR / 2);
    let news = news_among(a.members(), &b.summary(id(0), true).known, later);
    b.learn(down(1, Duration::from_millis(news[0].down_for_ms.unwrap())), later);
    assert!(news_among(a.members(), &b.summary(id(0), true).known, later).is_empty());
    let is_known = [later, START.plus(HOUR)].map(|now| {
        b.handle_timeout(now);
        b.get(id(1)).is_some()
    });
    assert_eq!(is_known, [true, false]);
}

#[test]
fn a_digest_matches_only_while_two_nodes_agree_about_all_the_others() {
    let mut a = membership(0);
    let mut b = membership(2);
    let agree =
        |a: &Membership, b: &Membership| a.answer(id(2), &b.summary(id(0), false), START).is_some();
    a.learn(up(2, 1, 0), START);
    assert!(agree(&a, &b));
    for revision in [0, 1] {
        a.learn(up(1, 1, revision), START);
        assert!(!agree(&a, &b));
        b.learn(up(1, 1, revision), START);
        assert!(agree(&a, &b));
    }
    a.lose(id(1), START);
    a.handle_timeout(START.plus(HOUR / 2));
    assert!(!agree(&a, &b));
}

#[test]
fn a_revoked_node_does_not_come_back() {
    let mut membership = membership(0);
    membership.learn(up(1, 1, 0), START);
    assert!(membership.revoke(id(1), Signed::default()));
    assert_eq!((membership.learn(up(1, 2, 0), START), membership.density()), (Learned::Nothing, 0));
}

#[test]
fn a_large_mesh_has_few_ties_and_short_paths() {
    const NODES: u32 = 300;
    let ties_of = |number| {
        let mut membership = membership(number);
        (0..NODES).for_each(|other| _ = membership.learn(up(other, 1, 0), START));
        (id(number), membership.ties(0).into_keys().collect::<Vec<_>>())
    };
    let ties: BTreeMap<_, _> = (0..NODES).map(ties_of).collect();
    for (node, neighbours) in &ties {
        assert!(neighbours.len() <= 6 && neighbours.iter().all(|other| ties[other].contains(node)));
    }
    let mut reached = BTreeSet::from([id(0)]);
    for _ in 0..6 {
        reached.extend(reached.clone().iter().flat_map(|node| ties[node].clone()));
    }
    assert_eq!(reached.len(), NODES as usize);
}

#[test]
fn every_dead_node_is_tried_again_in_turn() {
    let mut membership = membership(0);
    (1..=40).for_each(|number| _ = membership.learn(down(number, Duration::ZERO), START));
    let tried: BTreeSet<_> = (0..40).flat_map(|round| membership.ties(round).into_keys()).collect();
    assert_eq!(tried.len(), 40);
}

#[test]
fn a_sole_core_node_that_has_restarted_dials_every_box_that_has_a_port() {
    let mut membership = membership(0);
    for number in 1..=40 {
        let mut heard = Heard { down_for: Some(Duration::ZERO), ..invited(number, 0, &["*"]) };
        Arc::make_mut(&mut heard.verified.record).behind_nat = number > 30;
        membership.learn(heard, START);
    }
    let tried: BTreeSet<_> = (0..40).flat_map(|round| membership.ties(round).into_keys()).collect();
    assert_eq!(tried, (1..=30).map(id).collect());
}

#[test]
fn an_invited_node_with_no_relay_and_two_core_nodes_choose_each_other() {
    let learn_all = |mut view: Membership| {
        (0..10).for_each(|core| _ = view.learn(up(core, 1, 0), START));
        (10..60).for_each(|other| _ = view.learn(invited(other, 0, &["*/*"]), START));
        let ties = view.ties(0).into_iter().filter(|it| it.1 == Tie::Neighbour);
        BTreeSet::from_iter(ties.map(|it| it.0))
    };
    let cores = Vec::from_iter((0..10).map(|core| (id(core), learn_all(membership(core)))));
    for number in 10..60 {
        let watchers = cores.iter().filter(|it| it.1.contains(&id(number))).map(|it| it.0);
        let watchers = BTreeSet::from_iter(watchers);
        assert_eq!((watchers.len(), watchers), (2, learn_all(shop(number))));
    }
}

#[test]
fn a_task_id_leads_to_its_home_and_its_worker() {
    let mut membership = membership(0);
    (1..50).for_each(|number| _ = membership.learn(up(number, 1, 0), START));
    let nodes = |home, worker| {
        let task = TaskId::mint(id(home), id(worker), "coder", START, 0);
        (membership.home_of(&task), membership.worker_of(&task))
    };
    assert_eq!(nodes(7, 31), (Some(id(7)), Some(id(31))));
    assert_eq!(nodes(70, 71), (None, None));
}

#[test]
fn an_invited_node_keeps_its_informant_for_as_long_as_no_relay_has_taken_it() {
    let mut view = Membership::new(MembershipSettings { behind_nat: true, ..shop(0).settings });
    let mut relay = up(1, 1, 0);
    Arc::make_mut(&mut relay.verified.record).relay = true;
    [relay, up(2, 1, 0)].into_iter().for_each(|heard| _ = view.learn(heard, START));
    assert_eq!(view.ties(0).get(&id(2)), Some(&Tie::Neighbour));
    view.set_relays(vec![id(1)]);
    assert_eq!(view.ties(0).get(&id(2)), None);
}
