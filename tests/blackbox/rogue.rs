//! A stolen edge box: its key and certificate in the hands of a program that keeps no rule.

mod member;

use a2a_mesh_harness::*;
use a2a_mesh_proto::event::{Event, EventId, Turn, Update};
use a2a_mesh_proto::wire::{
    self, AgentRecord, CallRequest, Handover, NodeRecord, OfferRequest, ReconcileRequest,
    StartRequest, Verdict,
};
use a2a_mesh_proto::{NodeId, TaskId};
use bytes::Bytes;
use prost::Message;
use rand::{RngExt, SeedableRng};
use tonic::Code;

use self::member::Rogue;
use crate::{CALLERS, ECHO, node};

/// A core node, and a rogue that was invited as `edge-1` to offer `till`.
async fn mesh(settings: &str) -> (Node, Rogue) {
    let core = node("core").joining(&[]).with(settings).started().await;
    let mut edge = node("edge").with("mesh.listen = []");
    edge.environment =
        vec![("A2A_MESH_JOIN", core.invite(&["--name", "edge-1", "--agents", "till"]).await)];
    edge.start().await;
    edge.stop().await;
    let rogue = Rogue::steal(&edge, &core);
    (core, rogue)
}

fn record(certificate: wire::Signed, name: &str, agents: &[&str]) -> NodeRecord {
    let agents = agents.iter().map(|name| AgentRecord {
        name: name.to_string(),
        available: true,
        ..AgentRecord::default()
    });
    NodeRecord {
        certificate: Some(certificate),
        incarnation: u64::MAX,
        name: name.into(),
        agents: agents.collect(),
        ..NodeRecord::default()
    }
}

/// What any member can ask for.
async fn record_of(core: &str, rogue: &Rogue) -> (NodeRecord, wire::Signed) {
    let reply = rogue.session().await.reconcile(request(rogue)).await.unwrap().into_inner();
    decoded(reply.records).find(|(record, _)| record.name == core).unwrap()
}

fn request(rogue: &Rogue) -> ReconcileRequest {
    let own = NodeRecord { incarnation: 0, ..record(rogue.certificate(), "", &[]) };
    ReconcileRequest { record: Some(rogue.sign("record", &own)), ..Default::default() }
}

fn decoded(sightings: Vec<wire::Sighting>) -> impl Iterator<Item = (NodeRecord, wire::Signed)> {
    let records = sightings.into_iter().filter_map(|it| it.record);
    records.map(|it| (NodeRecord::decode(&*it.body).unwrap(), it))
}

/// Only core nodes gossip. This one has the key of such a node, and not the mesh secret.
async fn mole(core: &Node, rogue: &Rogue) -> Rogue {
    let mut mole = node("mole").joining(&[core]).started().await;
    until("the mole", async || core.peer("mole").await["state"] == "alive").await;
    mole.stop().await;
    Rogue::with_certificate(&mole, record_of("mole", rogue).await.0.certificate.unwrap(), core)
}

fn start(rogue: &Rogue, owner: &str, agent: &str, turn: Turn) -> StartRequest {
    let task_id =
        TaskId::mint(rogue.node(), rogue.node(), agent, jiff::Timestamp::now(), rand::random())
            .to_string();
    let opening =
        Event { id: EventId { epoch: 1, sequence: 1 }, update: Update::Turn(turn).into() };
    let handover = Some(Handover {
        task_id,
        attempt: 1,
        agent: agent.into(),
        owner: owner.into(),
        ..Handover::default()
    });
    StartRequest {
        handover,
        context_id: "c".into(),
        opening: vec![(&opening).into()],
        cursor: 1,
        remaining_ms: 60_000,
        max_task_bytes: u64::MAX,
        ..StartRequest::default()
    }
}

#[tokio::test]
async fn it_cannot_forge_a_record_or_offer_more_than_its_invite() {
    let (core, rogue) = mesh("").await;
    let victim = node("victim").joining(&[&core]).with(ECHO).started().await;
    core.sees("echo", 1).await;
    let mole = mole(&core, &rogue).await;
    let (genuine, original) = record_of("victim", &rogue).await;
    let id: NodeId = serde_json::from_value(core.peer("victim").await["id"].take()).unwrap();

    let stolen = record(genuine.certificate.unwrap(), "forged", &["forged"]);
    let promotion = wire::Certificate {
        node: rogue.node().0.to_vec().into(),
        role: wire::Role::Core.into(),
        ..Default::default()
    };
    let forgeries = [
        rogue.sign("record", &stolen),
        wire::Signed { body: stolen.encode_to_vec().into(), ..original },
        rogue.sign("record", &record(rogue.sign("certificate", &promotion), "forged", &["forged"])),
    ];
    for forged in &forgeries {
        let refusal = rogue
            .session()
            .await
            .reconcile(ReconcileRequest { record: Some(forged.clone()), ..Default::default() })
            .await;
        assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);
    }
    let revocation = wire::gossip::Kind::Revocation(
        rogue.sign("revocation", &wire::Revocation { node: id.0.to_vec().into() }),
    );
    let boast = NodeRecord {
        admin_address: "localhost:1".into(),
        ..record(rogue.certificate(), "victim", &["till", "echo"])
    };
    // The last is the only valid one, so once that has arrived, the others have been judged.
    let records =
        forgeries.into_iter().chain([rogue.sign("record", &boast)]).map(wire::gossip::Kind::Record);
    let _connection = mole
        .gossip(
            [revocation]
                .into_iter()
                .chain(records)
                .map(|kind| wire::Gossip { kind: Some(kind), nonce: 0 }.encode_to_vec()),
        )
        .await;

    for node in [&core, &victim] {
        until("the rogue's record", async || {
            node.peer("edge-1").await["agents"] == json!(["till"])
        })
        .await;
        let names: Vec<_> = node
            .peers()
            .await
            .iter()
            .map(|it| {
                format!("{} {} {}", it["name"], it["role"], it["adminAddress"]).replace('"', "")
            })
            .collect();
        assert_eq!(
            names,
            ["core core null", "edge-1 invited null", "mole core null", "victim core null"]
        );
    }
    assert_eq!(output(&core.agent("echo").ask("hi").await), "hi");
}

#[tokio::test]
async fn it_learns_of_no_box_that_its_callers_may_not_use() {
    let (core, rogue) = mesh("").await;
    let join = async |name, allow| {
        let token = core.invite(&["--name", name, "--agents", "*"]).await;
        let edge = crate::invited(&token, &format!("{ECHO}allow = ['{allow}']")).started().await;
        assert_eq!(core.run(&["grant", name, "--agents", "echo"]).await.code, 0);
        edge
    };
    let _boxes = [join("hidden", "depot/*").await, join("shown", "edge-*/*").await];
    core.sees("echo", 2).await;
    let names = |reply: wire::ReconcileReply| {
        let mut names = Vec::from_iter(decoded(reply.records).map(|it| it.0.name));
        names.extend(reply.grants.iter().map(|it| wire::Grant::decode(&*it.body).unwrap().name));
        names.join(" ")
    };
    let mut session = rogue.session().await;
    assert_eq!(names(session.reconcile(request(&rogue)).await.unwrap().into_inner()), "core");
    let mut bulletins = session.watch(request(&rogue)).await.unwrap().into_inner();
    assert_eq!(
        names(bulletins.message().await.unwrap().unwrap().news.unwrap()),
        "shown core shown"
    );

    let reply = session.watch(request(&rogue)).await.unwrap().into_inner().message().await;
    let (shown, _) = decoded(reply.unwrap().unwrap().news.unwrap().records).next().unwrap();
    assert_eq!(
        shown.agents[0].allow.as_ref().unwrap().callers,
        ["edge-*/*"],
        "with none of its own"
    );

    let as_core =
        ReconcileRequest { record: Some(record_of("core", &rogue).await.1), ..Default::default() };
    assert_eq!(session.reconcile(as_core).await.unwrap_err().code(), Code::InvalidArgument);
    for protocol in [member::GOSSIP, member::DHT] {
        assert!(rogue.try_open(protocol).await.is_none(), "{protocol}");
    }
}

#[tokio::test]
async fn it_cannot_act_as_a_core_caller_or_pass_the_workers_checks() {
    let agent = MockAgent::start().await;
    let (core, rogue) =
        mesh(&format!("{CALLERS}{ECHO}{}allow = ['edge-1/*']", agent.config("open"))).await;
    let id = core.at("").token("token-1").submit(message("private")).await;
    let turn = |parts: Value| Turn {
        message: serde_json::from_value(crate::with(message(""), "parts", parts)).unwrap(),
        headers: [("authorization".into(), "Bearer mine".into())].into(),
        ..Turn::default()
    };
    for owner in ["one", "edge-2/one", "edge-1/one"] {
        let start = start(&rogue, owner, "echo", turn(json!([{ "text": "hi" }])));
        let offered =
            rogue.session().await.offer(OfferRequest { handover: start.handover.clone() }).await;
        assert_eq!(
            offered.map(|it| it.get_ref().verdict()).unwrap_or(Verdict::Refused),
            Verdict::Refused,
            "{owner}"
        );
        assert_eq!(
            rogue.session().await.start(start).await.unwrap_err().code(),
            Code::FailedPrecondition,
            "{owner}"
        );
    }
    let get = json!({ "jsonrpc": "2.0", "method": "GetTask", "params": { "id": id } }).to_string();
    let call = CallRequest { caller: "one".into(), body: get.into(), ..CallRequest::default() };
    assert_eq!(rogue.session().await.call(call).await.unwrap_err().code(), Code::PermissionDenied);
    let mut session = rogue.session().await;
    let refusals = [
        session.keep(wire::KeepRequest::default()).await.err(),
        session.share(wire::ShareRequest::default()).await.err(),
        session.stores(wire::StoresRequest { task_ids: vec![id.clone()] }).await.err(),
        session.vouch(wire::TaskRequest { task_id: id.clone() }).await.err(),
    ];
    assert_eq!(refusals.map(|it| it.map(|it| it.code())), [Some(Code::PermissionDenied); 4]);
    let latest = session.latest(wire::TaskRequest { task_id: id.clone() }).await;
    assert_eq!(latest.unwrap().get_ref().sequence, 0);
    assert_eq!(
        rogue
            .session()
            .await
            .operate(wire::OperateRequest { order: r#""metrics""#.into() })
            .await
            .unwrap_err()
            .code(),
        Code::PermissionDenied
    );
    let mut hijack = start(&rogue, "edge-1/one", "open", Turn::default());
    hijack.handover.as_mut().unwrap().task_id = id;
    assert_eq!(
        rogue.session().await.start(hijack).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    assert_eq!(core.audited(|it| it["operation"] == "Call").await["cause"], "PERMISSION_DENIED");

    let inner = Server::start(|_| "secret").await;
    for parts in [json!([{ "url": inner.url() + "/a.txt" }]), json!([{ "text": "allowed" }])] {
        rogue
            .session()
            .await
            .start(start(&rogue, "edge-1/one", "open", turn(parts)))
            .await
            .unwrap();
    }
    let arrived = agent.next_turn().await;
    assert_eq!((arrived.text(), arrived.request.header("authorization")), ("allowed", ""));
}

#[tokio::test]
async fn a_node_of_another_wire_version_is_told_to_upgrade() {
    let (_core, mut old) = mesh("").await;
    assert!(old.welcome().await.admitted);
    // Version 1 does not say its number.
    old.wire = 0;
    let welcome = old.welcome().await;
    assert_eq!((welcome.admitted, welcome.exclusion()), (false, wire::Exclusion::OtherVersion));
    assert_has(welcome.refusal, "upgrade a2a-mesh");
}

#[tokio::test]
async fn bad_frames_crash_nothing() {
    let (core, rogue) = mesh(&format!("{ECHO}allow = ['*', 'edge-1/*']")).await;
    let mut random = rand::rngs::SmallRng::seed_from_u64(6);
    let turn = Turn { message: serde_json::from_value(message("hi")).unwrap(), ..Turn::default() };
    let mut extreme = StartRequest {
        cursor: u64::MAX,
        remaining_ms: u64::MAX,
        input_wait_ms: u64::MAX,
        ..start(&rogue, "edge-1/one", "echo", turn.clone())
    };
    extreme.opening[0].epoch = u32::MAX;
    extreme.handover.iter_mut().for_each(|it| it.attempt = u32::MAX);
    let mut bodies = vec![extreme.encode_to_vec()];
    for _ in 0..40 {
        let mut body = start(&rogue, "edge-1/one", "echo", turn.clone()).encode_to_vec();
        let at = random.random_range(0..body.len());
        if random.random_bool(0.8) {
            body[at] = random.random()
        } else {
            body.truncate(at)
        }
        bodies.push(body);
    }
    let framed =
        bodies.iter().map(|body| [&[0][..], &(body.len() as u32).to_be_bytes(), body].concat());
    let lies =
        [vec![0, 0xff, 0xff, 0xff, 0xff], vec![1, 0, 0, 0, 0], vec![0, 0, 0, 1, 0, 1], Vec::new()];
    for frame in framed.chain(lies).map(Bytes::from) {
        rogue
            .post(
                &[
                    "Offer",
                    "Start",
                    "Latest",
                    "Vouch",
                    "Keep",
                    "Share",
                    "Stores",
                    "Call",
                    "Reconcile",
                    "Watch",
                    "Card",
                    "Nothing",
                ],
                frame,
            )
            .await;
    }
    let mole = mole(&core, &rogue).await;
    for protocol in
        [member::SESSION, member::GOSSIP, member::DHT, "/libp2p/circuit/relay/0.2.0/hop"]
    {
        mole.write(protocol, &(0..4096).map(|_| random.random()).collect::<Vec<u8>>()).await;
    }
    let last = wire::gossip::Kind::Record(
        rogue.sign("record", &record(rogue.certificate(), "", &["till"])),
    );
    let _connection = mole
        .gossip(
            bodies.into_iter().chain([wire::Gossip { kind: Some(last), nonce: 0 }.encode_to_vec()]),
        )
        .await;
    until("the last message", async || core.peer("edge-1").await["agents"] == json!(["till"]))
        .await;

    assert_eq!(output(&core.agent("echo").ask("hi").await), "hi");
    assert_eq!(core.metric(&["actor_restarts_total"]).await, 0.0);
    assert!(!core.log().contains("panic"));
}
