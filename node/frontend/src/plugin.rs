//! The routes of openclaw-a2a-gateway that are not A2A, so that its peers and scripts keep working.

mod metrics;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::placement::Subject;
use a2a_mesh_actors::service::Call;
use a2a_mesh_common::source::method_and_path;
use a2a_mesh_proto::a2a::{Authentication, PushConfig, PushRequest, Request, Response};
use a2a_mesh_proto::json::{self, Json};
use a2a_mesh_proto::{Error, ErrorKind, Version, jsonrpc};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::delegation::Delegator;
use super::{Frontend, Incoming, error_response, json_response};
use crate::settings::MetricsAuth;

/// Begins the id of a push config that was registered here. The states that it is for follow.
const PUSH_ID: &str = "a2a-gateway.";
const ENDS: [&str; 4] = ["completed", "failed", "canceled", "rejected"];

pub(super) enum Route {
    Send,
    Register,
    /// With the task's id.
    Unregister(String),
    Metrics,
}

pub(super) async fn serve(
    frontend: &Frontend,
    incoming: Incoming<'_>,
    route: Route,
    body: Result<Bytes, Error>,
) -> axum::response::Response {
    let body = body.and_then(|body| frontend.json(incoming.head, body));
    let delegator = Delegator { frontend, incoming };
    let answer = async {
        match route {
            Route::Metrics if frontend.settings.plugin.metrics_auth == MetricsAuth::None => {
                Ok(metrics::render(frontend))
            }
            Route::Metrics => body.map(|_| metrics::render(frontend)),
            Route::Send => send(delegator, json::decode(&body?, "")?).await,
            Route::Register => register(delegator, json::decode(&body?, "")?).await,
            Route::Unregister(task) => {
                body?;
                Ok(json!({ "taskId": task, "removed": unregister(delegator, &task, "").await? }))
            }
        }
    };
    match answer.await {
        Ok(answer) => json_response(200, answer.to_string()),
        Err(error) => {
            let operation = method_and_path(incoming.head);
            frontend.note_refusal(
                incoming.head,
                incoming.visit.name(),
                &operation,
                &Target::Default,
                &"".into(),
                &error,
            );
            error_response(
                error.kind.http_status(),
                &error,
                json!({ "error": error.message }).to_string(),
            )
        }
    }
}

#[derive(Deserialize)]
struct Send {
    #[serde(alias = "name")]
    peer: Option<String>,
    #[serde(alias = "payload")]
    message: Value,
}

/// The plugin's `a2a.send`: a blocking send, written and answered in A2A 0.3.
async fn send(delegator: Delegator<'_>, Send { peer, message }: Send) -> Result<Value, Error> {
    let Delegator { frontend, incoming } = delegator;
    let text =
        [&message, &message["text"], &message["message"]].into_iter().find(|it| it.is_string());
    let mut whole = json!({ "messageId": uuid::Uuid::new_v4().to_string(), "role": "user" });
    whole["parts"] = text.map(|text| json!({ "kind": "text", "text": text })).into_iter().collect();
    for (key, value) in message.as_object().into_iter().flatten() {
        whole[key] = value.clone();
    }
    let call =
        json!({ "jsonrpc": "2.0", "method": "message/send", "params": { "message": whole } });
    let Request::Send(send) = jsonrpc::decode_call(call.to_string().as_bytes()).request? else {
        return Err(ErrorKind::Internal.because("a send was read as another call"));
    };
    let target = match peer.filter(|peer| !peer.is_empty()) {
        Some(peer) => delegator.resolve(&peer)?,
        None => {
            let subject = Subject {
                text: send.message.text(),
                tags: Vec::deserialize(&message["tags"]).unwrap_or_default(),
            };
            let replicas = frontend.service.placement.explain(
                Some(incoming.visit.caller()?.who()),
                &Target::Default,
                &subject,
            );
            let ruled = replicas
                .unwrap_or_default()
                .into_iter()
                .filter(|it| it.rule.is_some() && delegator.allows(&it.agent));
            let best = ruled.max_by(|a, b| a.score.total_cmp(&b.score));
            Target::Agent(
                best.ok_or_else(|| {
                    ErrorKind::UnknownTarget.because("no peer is named, and no rule matches")
                })?
                .agent,
            )
        }
    };
    // The plugin's scripts retry on a failure, so a send that waited for its peer would pile up.
    if !delegator.is_available(&target)? {
        return Ok(
            json!({ "statusCode": 503, "response": { "error": "the peer is unavailable" } }),
        );
    }
    let response = delegator.hand_over(&frontend.call_to(incoming, target)?, send).await?;
    let mut answer: Value = json::decode(
        jsonrpc::encode_response(Version::V03, &Json::null(), &response).as_bytes(),
        "",
    )?;
    let response = answer["result"].take();
    let has_failed = matches!(response["status"]["state"].as_str(), Some("failed" | "rejected"));
    Ok(json!({ "statusCode": if has_failed { 500 } else { 200 }, "response": response }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registration {
    task_id: String,
    url: String,
    token: Option<String>,
    events: Option<Vec<String>>,
}

async fn register(
    delegator: Delegator<'_>,
    Registration { task_id, url, token, events }: Registration,
) -> Result<Value, Error> {
    let Delegator { frontend, incoming } = delegator;
    let events = events.unwrap_or_default();
    let ends: Vec<_> = ENDS
        .into_iter()
        .filter(|end| events.is_empty() || events.iter().any(|it| it == end))
        .collect();
    if ends.is_empty() {
        return Err(Error::invalid("events", format_args!("must name one of {}", ENDS.join(", "))));
    }
    let id = format!("{PUSH_ID}{}", ends.join("."));
    let authentication =
        token.map(|credentials| Authentication { scheme: "Bearer".into(), credentials });
    let config = PushConfig {
        id: id.clone(),
        task_id: task_id.clone(),
        url,
        authentication,
        ..PushConfig::default()
    };
    let call = Call { version: Version::V03, ..frontend.call_to(incoming, Target::Default)? };
    frontend.dispatch(&call, Request::CreatePush(config)).await?;
    unregister(delegator, &task_id, &id).await?;
    Ok(json!({ "taskId": task_id, "registered": true }))
}

/// Removes the task's registrations but `kept`. Returns whether there was one.
async fn unregister(delegator: Delegator<'_>, task: &str, kept: &str) -> Result<bool, Error> {
    let about = PushRequest { task_id: task.into(), ..PushRequest::default() };
    let configs = match delegator.one(Request::ListPush(about.clone())).await {
        Ok(Response::Pushes(page)) => page.configs,
        Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
        _ => Vec::new(),
    };
    let mut removed = false;
    for PushConfig { id, .. } in
        configs.into_iter().filter(|it| it.id.starts_with(PUSH_ID) && it.id != kept)
    {
        delegator.one(Request::DeletePush(PushRequest { id, ..about.clone() })).await?;
        removed = true;
    }
    Ok(removed)
}

/// What to post for the push config `id`, in the place of `body`. One that was registered here
/// hears only of its task's end.
pub(crate) fn final_push(id: &str, body: String) -> Option<String> {
    let Some(ends) = id.strip_prefix(PUSH_ID) else { return Some(body) };
    let task: Value = serde_json::from_str(&body).ok()?;
    let state = ends.split('.').find(|end| task["status"]["state"] == *end)?;
    Some(format!(r#"{{"taskId":{},"state":{},"task":{body}}}"#, task["id"], json!(state)))
}
