//! DNS-SD, against dnsmasq and python-zeroconf. A node in no mesh stands in for an outside agent.

use a2a_mesh_harness::lab::Host;
use a2a_mesh_harness::*;

use crate::{ECHO, core, node};

const QUICK: &str = "discovery.explore_interval = '100ms'\n";

async fn outside_agent(host: &Host, settings: &str) -> Node {
    let mut agent = host
        .holding(node("outside"))
        .with(ECHO)
        .with("server = { listen = '0.0.0.0:9000', anonymous = true }");
    agent.set(settings);
    agent.started().await
}

async fn problem_of(node: &Node, name: &str) -> Value {
    let find = |agents: Value| {
        agents
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name && it["discovered"] == true)
            .cloned()
    };
    eventually(name, async || find(node.run(&["agents", "--json"]).await.json())).await["problem"]
        .take()
}

#[tokio::test]
async fn an_agent_found_by_mdns_is_listed_and_called_only_when_it_is_covered() {
    let switch = Host::switch();
    let hosts = [1, 2, 3].map(|n| switch.plug(&format!("10.9.0.{n}")));
    let agent = outside_agent(&hosts[0], "").await;
    let register = "import socket, time, zeroconf as z
kind = '_a2a._tcp.local.'
zc = z.Zeroconf()
for name in ['Till Agent', 'echo']:
    zc.register_service(z.ServiceInfo(kind, f'{name}.{kind}', 9000, addresses=[socket.inet_aton('10.9.0.1')], properties={'PATH': '/.well-known/agent.json'}, server='till.local.'))
time.sleep(600)";
    let advertiser = hosts[0].spawn(&["/usr/bin/python3", "-c", register]);

    let mut finder = core("finder", &hosts[1], &hosts[1])
        .with(&format!("{QUICK}discovery.mdns = true\n{ECHO}"))
        .started()
        .await;
    assert_has(
        problem_of(&finder, "till-agent").await,
        "10.9.0.1 is not allowed by outbound.agents",
    );
    assert_eq!(
        (
            finder.run(&["send", "till-agent", "hi"]).await.code,
            agent.metric(&["requests_total"]).await
        ),
        (1, 0.0)
    );

    finder.stop().await;
    finder.set("outbound.agents = ['10.9.0.0/24']");
    finder.start().await;
    let far = core("far", &hosts[2], &hosts[1]).started().await;
    far.sees("till-agent", 1).await;
    assert_eq!(far.run(&["send", "till-agent", "hi"]).await.stdout, "hi\n");
    assert_has(problem_of(&finder, "echo").await, "a configured agent has its name");
    drop(advertiser);
    far.sees("till-agent", 0).await;
}

#[tokio::test]
async fn an_advertised_node_is_seen_by_a_standard_browser_and_by_discover() {
    let switch = Host::switch();
    let hosts = [1, 2].map(|n| switch.plug(&format!("10.9.0.{n}")));
    let _agent = outside_agent(
        &hosts[0],
        "discovery.advertise = true\ncallers = [{ name = 'ci', token = 'hunter2-and-then-some-more' }]",
    )
    .await;
    let seen = hosts[1].sh("/usr/bin/python3 -c \"import queue, zeroconf as z
zc, names = z.Zeroconf(), queue.Queue()
z.ServiceBrowser(zc, '_a2a._tcp.local.', handlers=[lambda name, **_: names.put(name)])
info = zc.get_service_info('_a2a._tcp.local.', names.get(timeout=30), 30000)
print(info.name, info.parsed_addresses(), info.port, info.properties)\"");
    for part in ["outside._a2a._tcp.local.", "'10.9.0.1'", "9000", "/.well-known/agent-card.json"] {
        assert_has(&seen, part);
    }
    assert!(!seen.contains("hunter2"));
    let client = hosts[1].holding(node("client"));
    until("discover to see it", async || {
        client
            .run(&["discover"])
            .await
            .stdout
            .contains("http://10.9.0.1:9000/.well-known/agent-card.json")
    })
    .await;
}

#[tokio::test]
async fn agents_are_found_in_a_dns_domain_in_both_layouts() {
    let host = Host::alone();
    let _agent = outside_agent(&host, "").await;
    let dnsmasq = "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --port=5300 --local=/corp.example/ \
        --log-facility=/dev/null --host-record=box.corp.example,127.0.0.1 \
        --ptr-record=_a2a._tcp.corp.example,standard._a2a._tcp.corp.example \
        --srv-host=standard._a2a._tcp.corp.example,box.corp.example,9000 \
        --txt-record=standard._a2a._tcp.corp.example,path=/agents/echo/.well-known/agent-card.json \
        --srv-host=_a2a._tcp.corp.example,box.corp.example,9000 --txt-record=_a2a._tcp.corp.example,Name=Plugin,auth_token=hunter2";
    let _server = host.spawn(&dnsmasq.split_whitespace().collect::<Vec<_>>());
    let settings = "discovery.domain = 'corp.example'\ndiscovery.dns_server = '127.0.0.1:5300'\ndiscovery.share = false\noutbound.agents = ['127.0.0.1']";
    let finder = core("finder", &host, &host).with(&format!("{QUICK}{settings}")).started().await;
    for name in ["standard", "plugin"] {
        finder.sees(name, 1).await;
        assert_eq!(finder.run(&["send", name, "hi"]).await.stdout, "hi\n");
    }
    let found = finder.run(&["discover", "--domain", "corp.example", "--json"]).await;
    assert_eq!(
        found.json()[1]["cardUrl"],
        "http://127.0.0.1:9000/agents/echo/.well-known/agent-card.json"
    );
    assert!(!found.stdout.contains("hunter2"));

    let peer = core("peer", &host, &host).with("mesh.listen = []").started().await;
    assert_eq!(
        eventually("the finder", async || peer.peer("finder").await.get("agents").cloned()).await,
        json!([])
    );
}

#[tokio::test]
async fn a_seeds_name_is_resolved_by_a_name_server_that_the_system_gets_later() {
    let host = Host::alone();
    let _server = host.spawn(&[
        "dnsmasq",
        "--keep-in-foreground",
        "--conf-file=/dev/null",
        "--pid-file=",
        "--no-resolv",
        "--no-hosts",
        "--address=/seed.test/127.0.0.1",
    ]);
    let seed = host.holding(node("seed")).joining(&[]).with(ECHO).started().await;
    let settings = format!("{QUICK}mesh.bootstrap = ['seed.test:{}']", seed.port + 3);
    let mut late = host.holding(node("late")).joining(&[]).with(&settings);
    let resolv = late.path("resolv.conf");
    std::fs::write(&resolv, "").unwrap();
    // `ip netns exec` gives each command mounts of its own.
    let mount = format!(r#"mount --bind {resolv:?} /etc/resolv.conf && exec "$@""#);
    late.launcher.extend(["sh", "-c", &mount, "-"].map(Into::into));
    late.start().await;
    assert_eq!(late.peers().await.len(), 1);
    std::fs::write(&resolv, "nameserver 127.0.0.1\n").unwrap();
    late.sees("echo", 1).await;
}

#[tokio::test]
async fn each_address_of_a_name_is_a_replica() {
    let host = Host::alone();
    let mut pods = Vec::new();
    for number in [2, 3] {
        let listen = format!(
            "server.listen = '127.0.0.{number}:9000'\nserver.public_url = 'http://pods.test:9000'"
        );
        let agent = command_agent("pod", &format!("printf {number}"));
        pods.push(host.holding(node("pod")).with(&listen).with(&agent).started().await);
    }
    let entry = "[[agents]]\nname = 'pod'\nkind = 'a2a'\ncard_url = 'http://pods.test:9000/agents/pod'\neach_address = true";
    let mut front = host.holding(node("front")).with(entry);
    let hosts = front.path("hosts");
    std::fs::write(&hosts, "127.0.0.2 pods.test\n").unwrap();
    let mount = format!(r#"mount --bind {hosts:?} /etc/hosts && exec "$@""#);
    front.launcher.extend(["sh", "-c", &mount, "-"].map(Into::into));
    front.start().await;
    let ask =
        async |flags: &[&str]| front.run(&[&["send", "pod", "hi"], flags].concat()).await.stdout;
    let in_conversation = ["--context", "c"];
    assert_eq!(ask(&in_conversation).await.trim(), "2");

    std::fs::write(&hosts, "127.0.0.3 pods.test\n127.0.0.2 pods.test\n").unwrap();
    until("the new address to have work", async || ask(&[]).await.trim() == "3").await;
    for _ in 0..5 {
        assert_eq!(ask(&in_conversation).await.trim(), "2");
    }
    std::fs::write(&hosts, "127.0.0.3 pods.test\n").unwrap();
    until("the conversation to move", async || ask(&in_conversation).await.trim() == "3").await;
    std::fs::write(&hosts, "").unwrap();
    let listing = async || front.run(&["agents"]).await.stdout;
    until("no replica to be left", async || listing().await.contains("cannot look up")).await;
}
