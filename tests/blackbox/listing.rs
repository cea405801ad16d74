//! ListTasks.

use a2a_mesh_harness::*;

use crate::{ECHO, alone, with};

#[tokio::test]
async fn tasks_are_filtered_and_paged_newest_first() {
    let node = alone(&format!("{ECHO}{}", command_agent("fails", "exit 1"))).await;
    let mut tasks = Vec::new();
    for number in 0..7 {
        let agent = if number == 3 { "fails" } else { "echo" };
        tasks.push(
            node.agent(agent)
                .send(with(message("hi"), "contextId", ["even", "odd"][number % 2]))
                .await,
        );
    }
    let time = |task: &Value| {
        task["status"]["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    tasks.sort_by_key(|task| std::cmp::Reverse((time(task), task["id"].to_string())));
    let ids = |tasks: &[Value]| tasks.iter().map(|task| task["id"].clone()).collect::<Vec<_>>();

    let (mut listed, mut token) = (Vec::new(), json!(""));
    for is_last in [false, false, true] {
        let page =
            node.at("").result("ListTasks", json!({ "pageSize": 3, "pageToken": token })).await;
        assert_eq!((&page["pageSize"], page["nextPageToken"] == ""), (&json!(3), is_last));
        listed.extend(page["tasks"].as_array().unwrap().clone());
        token = page["nextPageToken"].clone();
        // A task that arrives between two pages shifts neither.
        node.at("").ask("newer").await;
    }
    assert_eq!(ids(&listed), ids(&tasks));
    assert!(listed.iter().all(|task| task.get("artifacts").is_none()));

    let total = async |base: &str, query: &str| {
        node.at(base).get(&format!("/a2a/rest/tasks?{query}")).await.json()["totalSize"].clone()
    };
    assert_eq!(total("", "").await, 10);
    assert_eq!(total("", "contextId=odd").await, 3);
    assert_eq!(total("", "context_id=odd&status=TASK_STATE_FAILED").await, 1);
    assert_eq!(total("/agents/fails", "").await, 1);
    let recent = tasks.iter().filter(|task| time(task) >= time(&tasks[1])).count() + 3;
    assert_eq!(total("", &format!("statusTimestampAfter={}", time(&tasks[1]))).await, recent);

    let full = node
        .at("")
        .get("/a2a/rest/tasks?includeArtifacts=True&historyLength=0&pageSize=1")
        .await
        .json();
    assert_eq!((&*output(&full["tasks"][0]), full["tasks"][0].get("history")), ("newer", None));
    let none = node.at("").result("ListTasks", json!({ "contextId": "none" })).await;
    assert_eq!(none, json!({ "tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0 }));
    for (field, value) in [
        ("pageSize", json!(0)),
        ("pageSize", json!(101)),
        ("pageToken", json!("x")),
        ("status", json!("DONE")),
    ] {
        assert_has(node.at("").error("ListTasks", json!({ field: value })).await.1, field);
    }
}

#[tokio::test]
async fn a_minted_context_lists_the_task_that_it_was_made_for_and_later_ones() {
    let node = alone(ECHO).await;
    let (first, _other) = (node.at("").ask("first").await, node.at("").ask("other").await);
    let context = first["contextId"].as_str().unwrap();
    let later = node.at("").send(with(message("later"), "contextId", context)).await;
    let page = node.at("").result("ListTasks", json!({ "contextId": context })).await;
    let mut ids: Vec<_> = page["tasks"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
    ids.sort_by_key(|id| **id != first["id"]);
    assert_eq!((ids, &page["totalSize"]), (vec![&first["id"], &later["id"]], &json!(2)));
}

#[tokio::test]
async fn the_total_follows_tasks_as_they_run_end_and_expire() {
    let (agent, settings) =
        (MockAgent::start().await, "tasks = { ttl = '2s', sweep_interval = '50ms' }");
    let node = alone(&format!("{settings}\n{}", agent.config("mock"))).await;
    let total = async |filter| node.at("").result("ListTasks", filter).await["totalSize"].take();
    let id = node.at("").submit(message("")).await;
    let turn = agent.next_turn().await;
    let completed = json!({ "status": "TASK_STATE_COMPLETED" });
    assert_eq!([total(json!({})).await, total(completed.clone()).await], [1, 0]);
    turn.answer("done");
    node.at("").settled(&id).await;
    assert_eq!([total(json!({})).await, total(completed).await], [1, 1]);
    until("the total to fall", async || total(json!({})).await == 0).await;
}
