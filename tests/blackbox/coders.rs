//! The `acp` backend. `tests/frameworks/` runs it against a real coding agent.

mod program;

use a2a_mesh_harness::*;

use self::program::Coder;
use crate::{CALLERS, alone, lone_node, pair, with};

fn in_context(text: &str, context: &str) -> Value {
    with(message(text), "contextId", context)
}

fn answer(text: &str, task: &str) -> Value {
    with(message(text), "taskId", task)
}

#[tokio::test]
async fn text_plans_and_tool_calls_stream_and_files_go_in_and_out() {
    let coder = Coder::start().await;
    let (home, worker) = pair("", &coder.config(), "coder").await;
    let caller = home.agent("coder");
    let file = json!({ "raw": "aGk=", "filename": "../dot.png" });
    let sent = with(message(""), "parts", json!([{ "text": "fix it" }, file]));
    let events = caller.stream("SendStreamingMessage", json!({ "message": sent })).await;
    let mut process = coder.greeted(json!({ "promptCapabilities": { "image": true } })).await;
    let session = process.serve("session/new", json!({ "sessionId": "s" })).await;
    let prompt = process.prompt().await;
    let work = process.work.clone();
    assert_eq!(session["cwd"], json!(work));
    assert_eq!([&prompt[0]["text"], &prompt[1]["data"]], ["fix it", "aGk="]);
    assert_eq!(prompt[2]["uri"], format!("file://{}/dot.png", work.display()));
    assert_eq!(std::fs::read(work.join("dot.png")).unwrap(), b"hi");

    process.say("Looking.").await;
    let step = json!({ "content": "mend it", "priority": "high", "status": "in_progress" });
    process.update("plan", json!({ "entries": [step] })).await;
    // The node offers no files, and says so rather than leaving the agent to wait.
    let read = json!({ "sessionId": "s", "path": "/etc/passwd" });
    process.send(json!({ "id": 1, "method": "fs/read_text_file", "params": read })).await;
    assert_eq!(process.read().await["error"]["code"], -32601);
    std::fs::write(work.join("a.txt"), "new").unwrap();
    std::os::unix::fs::symlink(worker.path("data"), work.join("link")).unwrap();
    let paths =
        ["a.txt", "link/node.key", "../../../node.key"].map(|it| json!({ "path": work.join(it) }));
    let call =
        json!({ "toolCallId": "c", "title": "edit a.txt", "kind": "edit", "locations": paths });
    process.update("tool_call", call).await;
    process.update("tool_call_update", json!({ "toolCallId": "c", "status": "completed" })).await;
    process.say("Done.").await;
    process.end("end_turn").await;

    let events = events.rest().await;
    for progress in ["[>] mend it", "edit a.txt: pending", "edit a.txt: done"] {
        assert_has(json!(events), progress);
    }
    let task = caller.task(events[0]["task"]["id"].as_str().unwrap()).await;
    assert_eq!((state(&task), &*output(&task)), ("COMPLETED", "Looking.\n\nDone."));
    let [_, file] = &task["artifacts"].as_array().unwrap()[..] else { panic!("{task}") };
    assert_eq!([&file["artifactId"], &file["parts"][0]["raw"]], ["file:a.txt", "bmV3"]);
    assert_has(&task["metadata"]["a2a-mesh/incomplete"], "cannot read link/node.key");
}

#[tokio::test]
async fn only_a_plain_answer_or_the_config_gives_permission() {
    let coder = Coder::start().await;
    let (home, worker) = pair("", &(coder.config() + "approve = ['read']"), "coder").await;
    let caller = home.agent("coder");
    let id = caller.submit(in_context("tidy", "c")).await;
    let mut process = coder.prompted().await;
    process.ask_about("read", "notes.txt").await;
    assert_eq!(process.choice().await, "once");
    for outside in ["/etc/passwd", "../home/key"] {
        process.ask_about("read", outside).await;
        caller.task_when(&id, |it| reason(it).contains(outside)).await;
        caller.submit(answer("no", &id)).await;
        assert_eq!(process.choice().await, "stop");
    }
    std::fs::write(process.work.join("a.txt"), "").unwrap();
    let edit = json!({ "toolCallId": "e", "title": "", "kind": "edit", "status": "completed", "locations": [{ "path": "a.txt" }] });
    process.update("tool_call", edit).await;
    process.ask("execute").await;
    caller.task_when(&id, |it| state(it) == "INPUT_REQUIRED").await;
    let task = caller.settled(&id).await;
    assert_eq!(state(&task), "INPUT_REQUIRED");
    for part in ["clean up", "rm x", "Answer yes (once), or always (ever), or no (stop)."] {
        assert_has(reason(&task), part);
    }

    worker.reload().await;
    let other = caller.send(in_context("yes", "c")).await;
    assert_has(reason(&other), &format!("task {id} of this conversation waits for permission"));
    let by_id = |call: &str| {
        let data = json!({ "optionId": "ever", "toolCallId": call });
        with(answer("", &id), "parts", json!([{ "data": data }]))
    };
    for vague in [answer("yes, but keep x", &id), by_id("an earlier call")] {
        let refusal = caller.rpc("SendMessage", json!({ "message": vague })).await;
        assert_has(refusal.text, "nothing was approved");
        assert_eq!(state(&caller.settled(&id).await), "INPUT_REQUIRED");
    }
    for (said, choice) in
        [(answer("Yes", &id), "once"), (answer("no", &id), "stop"), (by_id("c"), "ever")]
    {
        let agent = async {
            assert_eq!(process.choice().await, choice);
            process.ask("execute").await;
        };
        assert_eq!(state(&tokio::join!(caller.send(said), agent).0), "INPUT_REQUIRED");
    }

    let agent = async {
        process.expect("session/cancel").await;
        assert_eq!(process.choice().await, "cancelled");
        process.end("cancelled").await;
    };
    tokio::join!(caller.result("CancelTask", json!({ "id": id })), agent);
    assert_has(caller.task_when(&id, |it| state(it) == "CANCELED").await, "file:a.txt");
    caller.submit(in_context("again", "c")).await;
    assert_eq!(process.prompt().await[0]["text"], "again");
}

#[tokio::test]
async fn a_run_that_ignores_a_cancel_is_killed() {
    let coder = Coder::start().await;
    let node = alone(&coder.config()).await;
    let caller = node.agent("coder");
    let id = caller.submit(message("work")).await;
    let mut process = coder.prompted().await;
    tokio::join!(
        caller.result("CancelTask", json!({ "id": id })),
        process.expect("session/cancel")
    );
    caller.task_when(&id, |it| state(it) == "CANCELED").await;
    process.ended().await;
}

#[tokio::test]
async fn callers_share_no_folder_and_processes_are_bounded() {
    let coder = Coder::start().await;
    let node = alone(&format!("{CALLERS}{}max_processes = 1", coder.config())).await;
    let [one, two] = ["token-1", "token-2"].map(|it| node.agent("coder").token(it));
    one.submit(in_context("first", "c")).await;
    let mut first = coder.prompted().await;
    let id = two.submit(in_context("second", "c")).await;
    two.task_when(&id, |it| reason(it).contains("max_processes = 1")).await;
    first.end("end_turn").await;
    let second = coder.prompted().await;
    assert!(!first.is_running());
    assert!(first.work != second.work && first.home != second.home);
}

#[tokio::test]
async fn a_program_is_confined_unless_it_is_set_free() {
    let agent = |name: &str, keys: &str| {
        let script =
            "echo by-$A2A_MESH_CONTEXT_ID >mine; cat ../../*/work/mine ../../../node.key >&2";
        format!(
            "[[agents]]\nname = '{name}'\nkind = 'acp'\ncommand = ['sh', '-c', '{script}']\n{keys}\n"
        )
    };
    let node = alone(&(agent("kept", "") + &agent("free", "confine = false"))).await;
    let key = std::fs::read_to_string(node.path("data/node.key")).unwrap();
    assert_has(reason(&node.agent("free").ask("").await), &key);
    let kept = node.agent("kept").ask("").await;
    assert_has(reason(&kept), "ended (exit status: 1)");
    assert!(!reason(&kept).contains(&key) && reason(&kept).matches("by-").count() <= 1, "{kept}");
}

#[tokio::test]
async fn an_idle_process_ends_and_its_session_is_loaded_again_until_the_conversation_expires() {
    let coder = Coder::start().await;
    let keys = "idle_timeout = '10ms'\nprobe_interval = '100ms'\nenv.HOME = '/shared'";
    let mut node = alone(&(coder.config() + keys)).await;
    let caller = node.agent("coder");
    caller.submit(in_context("first", "c")).await;
    let mut first = coder.prompted().await;
    assert_eq!(first.home.to_str(), Some("/shared"));
    first.end("end_turn").await;
    first.ended().await;

    let resumes = json!({ "sessionCapabilities": { "resume": {} } });
    for (can, method) in [
        (json!({ "loadSession": true }), "session/load"),
        (resumes, "session/resume"),
        (json!({}), "session/new"),
    ] {
        let id = caller.submit(in_context("more", "c")).await;
        let mut process = coder.greeted(can).await;
        process.say("what was said before").await;
        let asked = process.serve(method, json!({ "sessionId": "s" })).await;
        process.prompt().await;
        process.say("new").await;
        process.end("end_turn").await;
        let task = caller.settled(&id).await;
        assert_eq!((&*output(&task), &process.work), ("new", &first.work));
        match method {
            "session/new" => assert_has(&task["metadata"], "files but not its history"),
            _ => assert_eq!((&asked["sessionId"], &task["metadata"]), (&json!("s"), &Value::Null)),
        }
        process.ended().await;
    }

    node.stop().await;
    assert!(first.work.exists());
    node.set("tasks = { ttl = '1s', context_ttl = '1s' }");
    node.start().await;
    until("the folder to go", async || !first.work.exists()).await;
}

#[tokio::test]
async fn a_session_that_fails_to_load_is_tried_three_times() {
    let coder = Coder::start().await;
    let node = alone(&(coder.config() + "idle_timeout = '1ms'")).await;
    let caller = node.agent("coder");
    caller.submit(in_context("first", "c")).await;
    let mut first = coder.prompted().await;
    first.end("end_turn").await;
    first.ended().await;
    for _ in 0..3 {
        let id = caller.submit(in_context("more", "c")).await;
        let mut process = coder.greeted(json!({ "loadSession": true })).await;
        let load = process.expect("session/load").await;
        let error = json!({ "code": -32603, "message": "Internal error", "data": "it is locked" });
        process.send(json!({ "id": load["id"], "error": error })).await;
        assert_has(reason(&caller.settled(&id).await), "it is locked");
    }
    let id = caller.submit(in_context("more", "c")).await;
    coder.prompted().await.end("end_turn").await;
    assert_has(&caller.settled(&id).await["metadata"], "failed to load 3 times");
}

#[tokio::test]
async fn a_crash_approves_nothing_and_leaves_no_process() {
    let coder = Coder::start().await;
    let mut node = alone(&coder.config()).await;
    let caller = node.agent("coder");
    let asking = caller.submit(in_context("first", "a")).await;
    let mut first = coder.prompted().await;
    first.ask("edit").await;
    caller.settled(&asking).await;
    let running = caller.submit(in_context("second", "b")).await;
    let second = coder.prompted().await;
    caller.task_when(&running, |it| state(it) == "WORKING").await;
    node.kill();
    node.start().await;
    tokio::join!(first.ended(), second.ended());
    assert_eq!(cause(&caller.settled(&running).await), "unknown-outcome");
    assert_has(reason(&caller.send(answer("yes", &asking)).await), "nothing was approved");

    let id = caller.submit(in_context("third", "a")).await;
    let mut third = coder.greeted(json!({ "loadSession": true })).await;
    assert_eq!(third.serve("session/load", json!({})).await["sessionId"], "s");
    third.prompt().await;
    third.end("end_turn").await;
    caller.settled(&id).await;
    node.stop().await;
    third.ended().await;
}

#[tokio::test]
async fn a_program_that_misbehaves_fails_its_own_task_with_the_cause() {
    let coder = Coder::start().await;
    let limits = "limits = { max_task_size = '1 MiB', max_file_size = '1 KiB', max_body_size = '100 KiB' }\n";
    let node = alone(&format!("{limits}{}", coder.config())).await;
    let caller = node.agent("coder");
    let bystander = caller.submit(message("work")).await;
    let mut well = coder.prompted().await;
    let cases = [
        ("dies", "FAILED", "the program ended (exit status: 3): out of memory"),
        ("errs", "FAILED", "no credit"),
        ("babbles", "FAILED", "does not speak ACP: it wrote \\\"y\\\""),
        ("floods", "FAILED", "limits.max_task_size"),
        ("hoards", "FAILED", "tool calls outgrew"),
        ("never ends its line", "FAILED", "a line of over"),
        ("refusal", "REJECTED", "refused"),
        ("max_tokens", "COMPLETED", "limit of tokens"),
        ("garbles", "COMPLETED", "could not be read"),
    ];
    for (case, ending, why) in cases {
        let id = caller.submit(message(case)).await;
        let mut process = coder.prompted().await;
        match case {
            "dies" => drop(process),
            "errs" => process.fail("no credit").await,
            "babbles" => while process.write("y").await {},
            "floods" => {
                let thought = json!({ "content": { "type": "text", "text": "m".repeat(100_000) } });
                while process.update("agent_thought_chunk", thought.clone()).await {}
            }
            "hoards" => {
                let call = |id: u32| json!({ "toolCallId": id.to_string(), "title": "", "rawInput": "m".repeat(100_000) });
                for id in 0..20 {
                    process.update("tool_call", call(id)).await;
                }
            }
            "never ends its line" => _ = process.write("x".repeat(17 << 20)).await,
            "garbles" => {
                process.update("agent_message_chunk", json!({ "content": 1 })).await;
                process.end("end_turn").await;
            }
            reason => process.end(reason).await,
        }
        let task = caller.settled(&id).await;
        assert_eq!(state(&task), ending, "{case}: {task}");
        assert_has(task, why);
    }
    well.end("end_turn").await;
    assert_eq!(state(&caller.settled(&bystander).await), "COMPLETED");
}

#[tokio::test]
async fn a_program_that_hangs_is_killed_at_the_deadline() {
    let coder = Coder::start().await;
    let node = alone(&(coder.config() + "deadline = '3s'")).await;
    let id = node.agent("coder").submit(message("work")).await;
    let process = coder.greeted(json!({})).await;
    assert_eq!(cause(&node.agent("coder").settled(&id).await), "deadline");
    process.ended().await;
}

#[tokio::test]
async fn doctor_opens_a_session_and_check_names_a_bad_key() {
    let coder = Coder::start().await;
    let node = lone_node().with(&coder.config());
    let unauthorised = json!({ "code": -32000, "message": "Sign in" });
    for (key, answer, finding) in [
        ("result", json!({ "sessionId": "s" }), "mock 7 opens a session, confined by"),
        ("error", unauthorised, "Sign in; give it its key in env"),
    ] {
        let agent = async {
            let mut process = coder.greeted(json!({})).await;
            let id = process.expect("session/new").await["id"].take();
            process.send(json!({ "id": id, key: answer })).await;
            process
        };
        assert_has(tokio::join!(node.run(&["doctor"]), agent).0.stdout, finding);
    }
    assert!(!node.path("data").exists());
    for (keys, error) in [
        ("approve = ['reed']", "reed"),
        ("max_processes = 0", "at least 1"),
        ("working_dir = '.'", "for kind \"command\" only"),
    ] {
        assert_has(lone_node().with(&(coder.config() + keys)).run(&["check"]).await.stderr, error);
    }
}
