//! The `openai` backend, against a server that answers as each test says.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use a2a_mesh_harness::*;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use futures::{StreamExt, stream};
use http::StatusCode;

use crate::{CALLERS, alone, invited, lone_node, node, with};

pub(crate) struct Model(pub(crate) Server);

impl Model {
    /// `answer` is given the request's messages.
    pub(crate) async fn start(
        answer: impl Fn(&[Value]) -> Response + Send + Sync + 'static,
    ) -> Self {
        let answer = move |request: &Received| match &*request.path {
            "/v1/models" => {
                axum::Json(json!({ "data": [{ "id": "tiny:latest" }] })).into_response()
            }
            "/v1/chat/completions" => answer(request.body["messages"].as_array().unwrap()),
            _ => StatusCode::NOT_FOUND.into_response(),
        };
        Self(Server::start(answer).await)
    }

    /// One that answers a text with the same in capitals.
    pub(crate) async fn shouting() -> Self {
        Self::start(|messages| says(&asked(messages).to_uppercase(), "stop")).await
    }

    /// More keys may follow.
    pub(crate) fn config(&self) -> String {
        format!(
            "[[agents]]\nname = 'model'\nkind = 'openai'\nurl = '{}/v1'\nmodel = 'tiny'\n",
            self.0.url()
        )
    }

    fn last(&self) -> Received {
        self.0.received().into_iter().rfind(|it| it.method == "POST").unwrap()
    }

    /// The texts of its last request.
    pub(crate) fn told(&self) -> Vec<String> {
        let messages = self.last().body["messages"].as_array().unwrap().clone();
        messages.iter().map(|it| it["content"].as_str().unwrap().into()).collect()
    }
}

fn asked(messages: &[Value]) -> &str {
    messages.last().unwrap()["content"].as_str().unwrap_or("a picture")
}

fn delta(delta: Value, finish: Value) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": delta, "finish_reason": finish }] }))
}

fn says(text: &str, finish: &str) -> Response {
    let words = text.split_inclusive(' ').map(|it| delta(json!({ "content": it }), Value::Null));
    let usage = json!({ "choices": [], "usage": { "prompt_tokens": 7, "completion_tokens": 3 } });
    let end = delta(json!({}), finish.into()) + &format!("data: {usage}\n\ndata: [DONE]\n\n");
    (words.collect::<String>() + &end).into_response()
}

fn refuses(status: u16, error: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(json!({ "error": error }))).into_response()
}

fn in_context(text: &str, context: &Value) -> Value {
    with(message(text), "contextId", context.clone())
}

#[tokio::test]
async fn a_model_on_a_box_streams_and_is_told_its_conversation_after_a_kill() {
    let model = Model::shouting().await;
    let home = node("home").joining(&[]).with(CALLERS).started().await;
    let keys = "instructions = 'Be loud.'\napi_key = 'sk-1'\nparameters = { temperature = 0.5 }\nheaders.X-Team = 'a'";
    let invite = home.invite(&["--name", "box", "--agents", "model"]).await;
    let mut edge = invited(&invite, &(model.config() + keys)).started().await;
    home.sees("model", 1).await;
    assert_has(edge.admin().get("/metrics").await.text, "model_tokens_total{");
    let one = home.agent("model").token("token-1");
    let first = one.ask("good day").await;
    assert_eq!((state(&first), &*output(&first)), ("COMPLETED", "GOOD DAY"));
    assert_eq!(
        first["metadata"],
        json!({ "a2a-mesh/usage": { "inputTokens": 7, "outputTokens": 3 } })
    );
    assert_eq!(edge.metric(&["model_tokens_total", "output"]).await, 3.0);
    let request = model.last();
    assert_eq!([request.header("authorization"), request.header("x-team")], ["Bearer sk-1", "a"]);
    assert_eq!(
        [&request.body["model"], &request.body["temperature"]],
        [&json!("tiny"), &json!(0.5)]
    );

    let context = &first["contextId"];
    one.send(in_context("second", context)).await;
    edge.kill();
    edge.start().await;
    let third = one.send(in_context("third", context)).await;
    assert_eq!(model.told(), ["Be loud.", "good day", "GOOD DAY", "second", "SECOND", "third"]);
    let roles = Vec::from_iter(
        model.last().body["messages"].as_array().unwrap().iter().map(|it| it["role"].clone()),
    );
    assert_eq!(roles[..3], ["system", "user", "assistant"]);
    assert_eq!(
        third["metadata"]["a2a-mesh/history"],
        json!({ "sent": 2, "shortened": 0, "leftOut": 0, "lacksStart": false })
    );

    home.agent("model").token("token-2").send(in_context("what was said?", context)).await;
    assert_eq!(model.told(), ["Be loud.", "what was said?"]);
}

#[tokio::test]
async fn history_is_trimmed_to_the_budget_and_further_if_the_model_finds_it_too_long() {
    let most = Arc::new(AtomicUsize::new(100));
    let limit = most.clone();
    let model = Model::start(move |messages| match messages.len() > limit.load(Ordering::SeqCst) {
        true => refuses(400, json!({ "message": "too much", "code": "context_length_exceeded" })),
        false => says("ok", "stop"),
    })
    .await;
    let node = alone(&(model.config() + "max_history_size = '12 B'")).await;
    let say = async |text| node.at("").send(in_context(text, &json!("c"))).await;
    for text in ["a", "b", "c", "d", "e"] {
        say(text).await;
    }
    let task = say("f").await;
    assert_eq!(model.told().concat(), "bokcokdokeokf");
    assert_eq!(task["metadata"]["a2a-mesh/history"]["leftOut"], 1);

    most.store(3, Ordering::SeqCst);
    assert_eq!(say("g").await["metadata"]["a2a-mesh/history"]["leftOut"], 5);
    assert_eq!(model.told(), ["f", "ok", "g"]);
    most.store(0, Ordering::SeqCst);
    assert_has(reason(&say("h").await), "400 Bad Request: too much");
}

#[tokio::test]
async fn one_long_exchange_is_shortened_and_hides_no_other() {
    let model = Model::start(|_| says("ok", "stop")).await;
    let node = alone(&(model.config() + "max_history_size = '100 B'")).await;
    let mut notes = Vec::new();
    for text in ["I am Bo", &"é".repeat(100), "who am I?"] {
        notes.push(node.run(&["send", "model", text, "--context", "c"]).await.stderr);
    }
    let shortened = "é".repeat(12) + "\n[the rest is left out]";
    assert_eq!(model.told(), ["I am Bo", "ok", &shortened, "ok", "who am I?"]);
    assert_eq!(notes, ["", "", "the model was told only a part of the conversation\n"]);
}

#[tokio::test]
async fn a_conversation_whose_start_has_been_deleted_says_so() {
    let model = Model::shouting().await;
    let node =
        alone(&format!("tasks = {{ ttl = '1s', sweep_interval = '100ms' }}\n{}", model.config()))
            .await;
    let first = node.at("").ask("hi").await;
    let get = async || node.at("").rpc("GetTask", json!({ "id": first["id"] })).await.json();
    until("the sweep", async || get().await["error"].is_object()).await;
    let second = node.at("").send(in_context("again", &first["contextId"])).await;
    assert_eq!(second["metadata"]["a2a-mesh/history"]["lacksStart"], true);
}

#[tokio::test]
async fn images_and_text_files_reach_the_model_and_other_files_are_refused() {
    let (model, files) = (Model::shouting().await, Server::start(|_| "far away").await);
    let node = alone(&format!("outbound.files = ['127.0.0.1']\n{}", model.config())).await;
    let file = |name: &str, bytes: &[u8]| json!({ "raw": BASE64_STANDARD.encode(bytes), "filename": name });
    let send = async |parts: Value| {
        node.at("").send(with(in_context("", &json!("c")), "parts", parts)).await
    };
    let url = json!({ "url": files.url() + "/far.txt?key=1" });
    send(
        json!([{ "text": "read" }, file("a.csv", b"\xff\xfe1\0,\0"), url, { "data": { "n": 1 } }]),
    )
    .await;
    assert_eq!(
        model.told(),
        ["read\n\nThe file a.csv:\n1,\n\nThe file far.txt:\nfar away\n\n{\"n\":1}"]
    );

    send(json!([{ "text": "look" }, file("cat.png", b"\x89PNG")])).await;
    let image =
        json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,iVBORw==" } });
    assert_eq!(
        model.last().body["messages"][2]["content"],
        json!([{ "type": "text", "text": "look" }, image])
    );

    let refused = send(json!([file("a.zip", b"PK\x03\x04\0\xff")])).await;
    assert_has(reason(&refused), "the file a.zip is neither");
    send(json!([{ "text": "and?" }])).await;
    assert_eq!(
        model.told()[2..],
        ["look\n\n[the file cat.png was sent here, and is not shown again]", "A PICTURE", "and?"]
    );
}

#[tokio::test]
async fn each_way_in_which_an_answer_goes_wrong_is_told() {
    let model = Model::start(|messages| match asked(messages) {
        "long" => says("so it", "length"),
        "mute" => says("", "length"),
        "odd" => says("so it", "insufficient_system_resource"),
        "held" => Body::from_stream(
            stream::iter([Ok::<_, Infallible>(delta(json!({ "content": "all" }), "stop".into()))])
                .chain(stream::pending()),
        )
        .into_response(),
        "screened" => refuses(400, json!({ "message": "not that", "code": "content_filter" })),
        "filter" => says("well", "content_filter"),
        "refusal" => delta(json!({ "refusal": "I will not." }), "stop".into()).into_response(),
        "cut" => delta(json!({ "content": "half" }), Value::Null).into_response(),
        "page" => "<html>".into_response(),
        "nonsense" => "data: hello\n\n".into_response(),
        "flood" => Body::from_stream(stream::repeat(Ok::<_, Infallible>("x".repeat(65536))))
            .into_response(),
        "error" => "data: {\"error\":{\"message\":\"sk-1 is out of memory\"}}\n\n".into_response(),
        "missing" => refuses(404, "no such model".into()),
        "broke" => refuses(429, json!({ "message": "pay up", "code": "insufficient_quota" })),
        _ => axum::Json(
            json!({ "choices": [{ "message": { "content": "whole" }, "finish_reason": "stop" }] }),
        )
        .into_response(),
    })
    .await;
    let node = alone(&format!(
        "breaker = {{ soft_threshold = 50, failure_threshold = 100 }}\n{}api_key = 'sk-1'",
        model.config()
    ))
    .await;
    for (text, ending, why) in [
        ("mute", "FAILED", "before it had said anything"),
        ("filter", "REJECTED", "content filter"),
        ("screened", "REJECTED", "not that"),
        ("refusal", "REJECTED", "I will not."),
        ("cut", "FAILED", "before the answer had ended"),
        ("page", "FAILED", "before the answer had ended"),
        ("nonsense", "FAILED", "no JSON object"),
        ("flood", "FAILED", "4194304 bytes"),
        ("error", "FAILED", "… is out of memory"),
        ("missing", "FAILED", "404 Not Found: no such model"),
        ("broke", "FAILED", "pay up"),
    ] {
        let task = node.at("").ask(text).await;
        assert!(state(&task) == ending && reason(&task).contains(why), "{text}: {task}");
    }
    assert_eq!(output(&node.at("").ask("no stream").await), "whole");
    assert_eq!(state(&node.at("").ask("held").await), "COMPLETED");
    assert_has(
        &node.at("").ask("odd").await["metadata"]["a2a-mesh/incomplete"],
        "insufficient_system",
    );
    let long = node.run(&["send", "model", "long"]).await;
    assert_eq!(long.stdout, "so it\n");
    assert_has(long.stderr, "may be incomplete: \"the model reached its limit");
}

#[tokio::test]
async fn a_busy_server_is_waited_out_and_a_cancel_closes_the_request() {
    struct Closed(Arc<AtomicBool>);
    impl Drop for Closed {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (tries, is_closed) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
    let flag = is_closed.clone();
    let model = Model::start(move |_| match tries.fetch_add(1, Ordering::SeqCst) {
        0 => refuses(429, "slow down".into()),
        1 => refuses(503, "loading".into()),
        _ => {
            let closed = Closed(flag.clone());
            let said = [json!({ "reasoning_content": "hm" }), json!({ "content": "once" })];
            let events = stream::iter(said).chain(stream::pending()).map(move |said| {
                let _held = &closed;
                Ok::<_, Infallible>(delta(said, Value::Null))
            });
            Body::from_stream(events).into_response()
        }
    })
    .await;
    let node = alone(&model.config()).await;
    let id = node.at("").submit(message("go")).await;
    let task = node.at("").task_when(&id, |task| output(task) == "once").await;
    assert_eq!(reason(&task), "the model is thinking");
    assert!(!is_closed.load(Ordering::SeqCst));
    node.at("").result("CancelTask", json!({ "id": id })).await;
    assert_eq!(state(&node.at("").settled(&id).await), "CANCELED");
    until("the request to close", async || is_closed.load(Ordering::SeqCst)).await;
}

#[tokio::test]
async fn check_and_doctor_name_what_is_wrong_with_an_entry() {
    let model = Model::shouting().await;
    for (command, config, said) in [
        ("check", model.config().replace("model = 'tiny'", ""), "needs a model"),
        ("check", model.config().replace("http:", "ws:"), "needs its server's url"),
        ("check", model.config() + "parameters.stream = false", "the node sets itself"),
        ("doctor", model.config().replace("/v1", "/v1/chat/completions"), "its server lists tiny"),
        (
            "doctor",
            model.config().replace("tiny", "tyny"),
            "does not list tyny; it lists [tiny:latest]",
        ),
        ("doctor", model.config().replace("/v1", ""), "usually ends in /v1"),
    ] {
        let ran = lone_node().with(&config).run(&[command]).await;
        assert_has(ran.stdout + &ran.stderr, said);
    }
}
