//! The client commands.

use a2a_mesh_harness::raw::{self, RawAgent};
use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, fleet, hop, node, with};

#[tokio::test]
async fn exit_codes_follow_the_task() {
    let (home, _worker, agent) = hop(CALLERS, "").await;
    let (asked, ()) = tokio::join!(home.run(&["send", "mock", "weather?"]), async {
        let turn = agent.next_turn().await;
        turn.chunk("thinking");
        turn.set("INPUT_REQUIRED", "which city?");
    });
    assert_eq!((asked.code, &*asked.stdout), (2, "thinking\n"));
    assert_has(&asked.stderr, "which city?");
    let id = asked.stderr.split_whitespace().nth(1).unwrap();
    let answer = ["stream", "mock", "Oslo", "--task", id];
    let (answered, ()) =
        tokio::join!(home.run(&answer), async { agent.next_turn().await.answer("rain") });
    assert_eq!((answered.code, &*answered.stdout), (0, "rain\n"));
    assert_eq!(state(&home.run(&["status", id, "--json"]).await.json()), "COMPLETED");
    assert_has(home.run(&["status", id, "--caller", "two"]).await.stderr, "not found");

    let id = home.run(&["send", "mock", "slow", "--non-blocking"]).await.stdout;
    let id = id.trim();
    assert_eq!(home.run(&["status", id, "--wait", "--timeout", "100ms"]).await.code, 3);
    assert_eq!(home.run(&["cancel", id]).await.code, 0);
    assert_eq!(home.run(&["status", "mock", id]).await.code, 1);
    assert_eq!(home.run(&["send", "mock", "slow", "--timeout", "100ms"]).await.code, 3);
    for wrong in [
        &["send", "nobody", "hi"][..],
        &["send", "mock"],
        &["send", "--no-such-flag"],
        &["send", "mock", "hi", "--token", "wrong"],
    ] {
        assert_eq!(home.run(wrong).await.code, 1, "{wrong:?}");
    }
}

#[tokio::test]
async fn files_and_data_are_sent_and_saved() {
    let node = alone(ECHO).await;
    let (file, saved) = (node.path("a b.png"), node.path("saved"));
    std::fs::write(&file, [0, 159, 255]).unwrap();
    let (file, saved) = (file.to_str().unwrap(), saved.to_str().unwrap());
    let ran = node
        .run(&[
            "send",
            "echo",
            "hi",
            "--file",
            file,
            "--data",
            r#"{"n":1}"#,
            "--save",
            saved,
            "--non-blocking",
            "--wait",
        ])
        .await;
    assert_eq!(ran.stdout, "hi\n[file a b.png: image/png, 3 bytes]\n{\"n\":1}\n");
    assert_eq!(std::fs::read(node.path("saved/a b.png")).unwrap(), [0, 159, 255]);
    assert_has(
        node.run(&["send", "echo", "--data", "{oops"]).await.stderr,
        "--data: malformed JSON",
    );
}

#[tokio::test]
async fn an_outside_agent_is_reached_by_url_or_alias_and_gets_no_callers_token() {
    let agent = MockAgent::start().await;
    let url = agent.server.url();
    let unstarted = node("client")
        .with(CALLERS)
        .with(&format!("aliases = [{{ name = 'friend', url = '{url}', token = 'theirs' }}]"));
    for (target, token) in [(&*url, ""), ("friend", "Bearer theirs")] {
        assert_eq!(unstarted.run(&["send", target, "reply"]).await.stdout, "just this\n");
        assert_eq!(agent.server.received().pop().unwrap().header("authorization"), token);
    }
    assert_has(unstarted.run(&["card", "friend"]).await.stdout, "A secret skill.");
    assert_eq!(unstarted.run(&["card", &url, "--json"]).await.json()["name"], "Mock");
    assert_eq!(unstarted.run(&["health", &url]).await.code, 0);
    let down = unstarted.run(&["health"]).await;
    assert_eq!(down.code, 1);
    assert_has(down.stdout, "cannot reach");
}

#[tokio::test]
async fn the_client_calls_its_own_node_directly_whatever_the_public_url() {
    let node =
        alone(&format!("server.public_url = 'http://127.0.0.1:{}/proxy'\n{ECHO}", ports(1))).await;
    assert_eq!(node.run(&["send", "echo", "hi"]).await.stdout, "hi\n");
}

#[tokio::test]
async fn trace_shows_the_steps_and_bench_counts_failed_tasks() {
    let node = alone(&format!("{ECHO}{}", command_agent("fails", "echo broken >&2; exit 1"))).await;
    let trace = node.run(&["trace", "echo", "hi", "--json"]).await.json();
    let steps: Vec<_> = trace["spans"]
        .as_array()
        .unwrap()
        .iter()
        .map(|span| span["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        (steps, &trace["transport"]),
        (vec!["fetch card", "send", "submitted", "working", "output"], &json!("JSONRPC 1.0"))
    );
    assert_has(node.run(&["trace", "echo", "hi"]).await.stdout, "█");

    let good = node.run(&["bench", "echo", "-n", "20", "--json"]).await.json();
    assert_eq!((&good["completed"], &good["failed"]), (&json!(20), &json!(0)));
    assert!(
        good["latencyMs"]["p50"].as_f64().unwrap() <= good["latencyMs"]["p99"].as_f64().unwrap()
    );
    let bad = node.run(&["bench", "fails", "-n", "5"]).await;
    assert_eq!(bad.code, 1);
    assert_has(bad.stdout, "5 × failed: the command failed (exit status: 1): broken");
}

#[tokio::test]
async fn a_new_secret_is_one_line_that_a_config_accepts() {
    let node = node("new");
    let secret = node.run(&["secret"]).await.stdout;
    assert_ne!(secret, node.run(&["secret"]).await.stdout);
    std::fs::write(node.path("secret"), secret).unwrap();
    assert_eq!(
        node.with("mesh.secret = { file = 'secret' }").run(&["check", "--json"]).await.json()["mesh"],
        true
    );
}

#[tokio::test]
async fn a_send_can_go_by_the_rules_and_be_repeated_safely() {
    let shout = command_agent("shout", "tr a-z A-Z");
    let node =
        alone(&format!("routing.rules = [{{ tags = ['loud'], agent = 'shout' }}]\n{ECHO}{shout}"))
            .await;
    let send = async |text| {
        node.run(&["send", "/", text, "--tag", "loud", "--idempotency-key", "k"]).await
    };
    assert_eq!([send("first").await.stdout, send("first").await.stdout], ["FIRST\n"; 2]);
    assert_eq!(node.at("").result("ListTasks", json!({})).await["totalSize"], 1);
    assert_has(send("second").await.stderr, "was used for another message");
}

#[tokio::test]
async fn a_question_that_is_data_is_printed() {
    let mut asked = raw::task("INPUT_REQUIRED", "");
    asked["status"]["message"] =
        with(raw::said(""), "parts", json!([{ "data": { "approve": 5 } }]));
    let agent = RawAgent::streaming(vec![json!({ "task": asked })], Value::Null).await;
    let ran = alone(&agent.config()).await.run(&["send", "raw", "pay"]).await;
    assert_eq!(ran.code, 2);
    assert_has(ran.stderr, r#"{"approve":5}"#);
}

#[tokio::test]
async fn an_answer_that_the_agent_gives_twice_is_printed_once() {
    let whole = |id: &str| {
        let artifact = json!({ "artifactId": id, "parts": [{ "text": "It is sunny" }] });
        json!({ "artifactUpdate": { "taskId": "t", "artifact": artifact } })
    };
    for again in [whole("a"), whole("final")] {
        let end = raw::status("COMPLETED", "It is sunny");
        let sent = vec![raw::begun(), raw::chunk("It is "), raw::chunk("sunny"), again, end];
        let agent = RawAgent::streaming(sent, Value::Null).await;
        let node = alone(&agent.config()).await;
        for command in ["send", "stream"] {
            assert_eq!(node.run(&[command, "raw", "weather?"]).await.stdout, "It is sunny\n");
        }
    }
}

#[tokio::test]
async fn a_conversation_that_has_moved_says_so() {
    let whoami = |name: &str| command_agent("work", &format!("printf {name}"));
    let (entry, mut replicas) =
        fleet("routing.sticky_wait = '100ms'", &[&whoami("r0"), &whoami("r1")]).await;
    let first = entry.run(&["send", "work", "hi", "--context", "talk"]).await;
    assert!(!first.stderr.contains("moved"));
    replicas[usize::from(first.stdout == "r1\n")].stop().await;
    assert_has(
        entry.run(&["send", "work", "hi", "--context", "talk"]).await.stderr,
        "the conversation has moved",
    );
}

#[tokio::test]
async fn bash_completes_commands_and_their_flags() {
    let node = crate::node("unstarted");
    let script = node.path("completions");
    std::fs::write(&script, node.run(&["completions", "bash"]).await.stdout).unwrap();
    let press_tab = r#"source "$0"; COMP_WORDS=(a2a-mesh "$@"); COMP_CWORD=$#
        complete -p a2a-mesh >/dev/null && _a2a-mesh a2a-mesh "${COMP_WORDS[$#]}" "${COMP_WORDS[$#-1]}"
        printf %s "${COMPREPLY[*]}""#;
    let cases: [(&[&str], _); 3] = [
        (&["doc"], "doctor"),
        (&["invite", "--na"], "--name"),
        (&["store", "move", "--t"], "--to"),
    ];
    for (typed, offered) in cases {
        let bash = std::process::Command::new("bash")
            .args(["-c", press_tab])
            .arg(&script)
            .args(typed)
            .output();
        assert_eq!(String::from_utf8(bash.unwrap().stdout).unwrap(), offered);
    }
}
