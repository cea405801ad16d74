//! The calls of A2A 0.3, in both of its forms. [`content`] has the things that they carry.

mod content;

use self::content::Message03;
pub(super) use self::content::read_state;
use crate::a2a::{
    Authentication, CardRequest, ListRequest, Operation, PushConfig, PushPage, PushRequest,
    Request, Response, SendConfiguration, SendRequest, TaskPage, TaskRequest,
};
use crate::dialect::Dialect;
use crate::json::{self, Json, Object};
use crate::{Error, FileBytes, card};

/// The two forms differ in detail only, so one set of structs has the fields of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// JSON-RPC: objects say what they are in a `kind` field.
    Tagged,
    /// REST and gRPC: the JSON mapping of the 0.3 protobuf schema.
    Protobuf(FileBytes),
}

proto_json! {
    struct Send03 {
        #[serde(alias = "request")]
        message: Option<Message03>,
        configuration: Option<Configuration03>,
        metadata: Option<Object>,
    }

    struct Configuration03 {
        #[serde(alias = "accepted_output_modes")]
        accepted_output_modes: Vec<String>,
        push_notification_config: Option<Webhook03>,
        #[serde(alias = "push_notification")]
        push_notification: Option<Webhook03>,
        #[serde(alias = "history_length")]
        history_length: Option<u32>,
        blocking: Option<bool>,
    }

    /// Every way in which a request names a task or a push config.
    struct Reference03 {
        id: String,
        push_notification_config_id: String,
        name: String,
        parent: String,
        #[serde(alias = "history_length")]
        history_length: Option<u32>,
        #[serde(alias = "page_size")]
        page_size: u32,
        #[serde(alias = "page_token")]
        page_token: String,
        metadata: Option<Object>,
    }

    struct Webhook03 {
        id: String,
        url: String,
        token: String,
        authentication: Option<Authentication03>,
    }

    struct Authentication03 {
        schemes: Option<Vec<String>>,
        credentials: String,
    }

    /// A task's push config. Python's REST clients and gRPC wrap a new one in `config`.
    struct Push03 {
        task_id: String,
        name: String,
        #[serde(alias = "push_notification_config")]
        push_notification_config: Option<Webhook03>,
        parent: String,
        #[serde(alias = "config_id")]
        config_id: String,
        config: Option<Box<Push03>>,
    }

    struct PushPage03 {
        configs: Vec<Push03>,
        next_page_token: String,
    }

    /// Its tasks are read one by one.
    struct TaskPage03 {
        tasks: Option<Vec<Json>>,
        next_page_token: String,
        page_size: u32,
        total_size: u32,
    }
}

impl Form {
    fn is_tagged(self) -> bool {
        self == Self::Tagged
    }

    /// `value` in the first place for the tagged form, and in the second for the protobuf one.
    fn either<T: Default>(self, value: T) -> (T, T) {
        if self.is_tagged() { (value, T::default()) } else { (T::default(), value) }
    }

    pub(super) fn decode_request(
        self,
        operation: Operation,
        params: &[u8],
        root: &str,
    ) -> Result<Request, Error> {
        let reference = || json::decode::<Reference03>(params, root);
        let task = || reference().map(|it| self.read_task_request(it));
        let push = || reference().map(read_push_request);
        Ok(match operation {
            Operation::Send => Request::Send(self.read_send(json::decode(params, root)?)?),
            Operation::Stream => Request::Stream(self.read_send(json::decode(params, root)?)?),
            Operation::Get => Request::Get(task()?),
            Operation::Cancel => Request::Cancel(task()?),
            Operation::Subscribe => Request::Subscribe(task()?),
            Operation::List => Request::List(read_list(params, root)?),
            Operation::CreatePush => Request::CreatePush(read_push(json::decode(params, root)?)),
            Operation::GetPush => Request::GetPush(push()?),
            Operation::ListPush => Request::ListPush(push()?),
            Operation::DeletePush => Request::DeletePush(push()?),
            Operation::ExtendedCard => Request::ExtendedCard(CardRequest::default()),
        })
    }

    pub(super) fn encode_request(self, request: &Request) -> String {
        let task = request.task_id();
        let (id, _) = self.either(task.to_owned());
        let (_, name) = self.either(resource_name(task, ""));
        json::encode(&match request {
            Request::Get(it) | Request::Cancel(it) | Request::Subscribe(it) => {
                let history_length = it.history_length;
                let metadata = self.either(it.metadata.clone()).0;
                Reference03 { id, name, history_length, metadata, ..Default::default() }
            }
            Request::ListPush(it) => {
                let (_, (page_size, page_token)) =
                    self.either((it.page_size, it.page_token.clone()));
                Reference03 { id, parent: name, page_size, page_token, ..Default::default() }
            }
            Request::GetPush(it) | Request::DeletePush(it) => Reference03 {
                id,
                push_notification_config_id: self.either(it.id.clone()).0,
                name: self.either(resource_name(task, &it.id)).1,
                ..Default::default()
            },
            Request::ExtendedCard(_) => Reference03::default(),
            Request::Send(it) | Request::Stream(it) => return json::encode(&self.write_send(it)),
            Request::List(list) => return json::encode(list),
            Request::CreatePush(it) if self.is_tagged() => {
                return json::encode(&self.write_push(it));
            }
            Request::CreatePush(it) => {
                let config_id = it.id.clone();
                let config = Some(Box::new(self.write_push(it)));
                return json::encode(&Push03 {
                    parent: name,
                    config_id,
                    config,
                    ..Default::default()
                });
            }
        })
    }

    /// For a list or a push config. Tasks and stream items are read in one way for all dialects.
    pub(super) fn decode_response(
        self,
        operation: Operation,
        text: &[u8],
        root: &str,
    ) -> Result<Response, Error> {
        // Both lists are sometimes a bare array.
        let is_array = text.trim_ascii_start().starts_with(b"[");
        Ok(match operation {
            Operation::ListPush => {
                let PushPage03 { configs, next_page_token } = match is_array {
                    true => PushPage03 { configs: json::decode(text, root)?, ..Default::default() },
                    false => json::decode(text, root)?,
                };
                let configs = configs.into_iter().map(read_push).collect();
                Response::Pushes(PushPage { configs, next_page_token })
            }
            Operation::List => {
                let TaskPage03 { tasks, next_page_token, page_size, total_size } = match is_array {
                    true => TaskPage03 { tasks: json::decode(text, root)?, ..Default::default() },
                    false => json::decode(text, root)?,
                };
                let tasks = tasks
                    .into_iter()
                    .flatten()
                    .map(|task| Dialect::V03(self).read_task(task.as_str().as_bytes()));
                let tasks = tasks.collect::<Result<_, _>>()?;
                Response::Tasks(TaskPage { tasks, next_page_token, page_size, total_size })
            }
            _ => Response::Push(read_push(json::decode(text, root)?)),
        })
    }

    pub(super) fn encode_response(self, response: &Response) -> String {
        match response {
            Response::Item(item) if self.is_tagged() => self.write_item(item).to_tagged(),
            Response::Item(item) => json::encode_sized(&self.write_item(item), response.size()),
            Response::Task(task) => json::encode_sized(&self.write_task(task), response.size()),
            Response::Tasks(page) => json::encode(&TaskPage03 {
                tasks: Some(
                    page.tasks.iter().map(|task| Json::of(&self.write_task(task))).collect(),
                ),
                next_page_token: page.next_page_token.clone(),
                page_size: page.page_size,
                total_size: page.total_size,
            }),
            Response::Push(config) => json::encode(&self.write_push(config)),
            Response::Pushes(PushPage { configs, next_page_token }) => {
                let configs = configs.iter().map(|config| self.write_push(config)).collect();
                match self.is_tagged() {
                    true => json::encode::<Vec<_>>(&configs),
                    false => json::encode(&PushPage03 {
                        configs,
                        next_page_token: next_page_token.clone(),
                    }),
                }
            }
            Response::Empty {} => if self.is_tagged() { "null" } else { "{}" }.into(),
            Response::Card(card) => card::union(card).to_string(),
        }
    }

    /// In protobuf, 0 is also how "no limit" looks.
    fn history_length(self, length: Option<u32>) -> Option<u32> {
        length.filter(|length| self.is_tagged() || *length > 0)
    }

    fn read_task_request(self, mut reference: Reference03) -> TaskRequest {
        let history_length = self.history_length(reference.history_length);
        let metadata = reference.metadata.take();
        TaskRequest {
            history_length,
            metadata,
            ..TaskRequest::new(read_push_request(reference).task_id)
        }
    }

    fn read_send(self, send: Send03) -> Result<SendRequest, Error> {
        let configuration = send.configuration.map(|it| SendConfiguration {
            accepted_output_modes: it.accepted_output_modes,
            push: it.push_notification_config.or(it.push_notification).map(read_webhook),
            history_length: self.history_length(it.history_length),
            // Protobuf leaves `false` out, so there an absent flag means not to wait.
            return_immediately: !it.blocking.unwrap_or(self.is_tagged()),
        });
        Ok(SendRequest {
            tenant: String::new(),
            message: send.message.map(|it| self.read_message(it)).transpose()?.unwrap_or_default(),
            configuration: configuration.unwrap_or_default(),
            metadata: send.metadata,
        })
    }

    fn write_send(self, send: &SendRequest) -> Send03 {
        let configuration = &send.configuration;
        let (push_notification_config, push_notification) =
            self.either(configuration.push.as_ref().map(write_webhook));
        Send03 {
            message: Some(self.write_message(&send.message)),
            configuration: Some(Configuration03 {
                accepted_output_modes: configuration.accepted_output_modes.clone(),
                push_notification_config,
                push_notification,
                history_length: configuration.history_length,
                // Always stated, because servers differ in their default.
                blocking: Some(!configuration.return_immediately),
            }),
            metadata: send.metadata.clone(),
        }
    }

    fn write_push(self, config: &PushConfig) -> Push03 {
        Push03 {
            task_id: self.either(config.task_id.clone()).0,
            name: self.either(resource_name(&config.task_id, &config.id)).1,
            push_notification_config: Some(write_webhook(config)),
            ..Push03::default()
        }
    }
}

/// The parameters are those of 1.0, with the state as 0.3 spells it.
fn read_list(params: &[u8], root: &str) -> Result<ListRequest, Error> {
    let params: Object = json::decode(params, root)?;
    let Some(status) = params.get("status") else {
        return json::decode(params.as_json().as_str().as_bytes(), root);
    };
    let state = read_state(json::decode(status.as_str().as_bytes(), root)?)?;
    json::decode(params.with("status", Json::of(&state)).as_json().as_str().as_bytes(), root)
}

fn resource_name(task: &str, config: &str) -> String {
    match config {
        "" => format!("tasks/{task}"),
        _ => format!("tasks/{task}/pushNotificationConfigs/{config}"),
    }
}

/// The ids of the task and of the push config in a resource name.
fn split_name(name: &str) -> (&str, &str) {
    let name = name.strip_prefix("tasks/").unwrap_or(name);
    let (task, config) = name.split_once("/pushNotificationConfigs").unwrap_or((name, ""));
    (task, config.strip_prefix('/').unwrap_or(config))
}

fn first_of<const N: usize>(candidates: [&str; N]) -> String {
    candidates.into_iter().find(|it| !it.is_empty()).unwrap_or_default().to_owned()
}

fn read_push_request(it: Reference03) -> PushRequest {
    let (task, config) = split_name(&it.name);
    PushRequest {
        task_id: first_of([&it.id, task, split_name(&it.parent).0]),
        id: first_of([&it.push_notification_config_id, config]),
        page_size: it.page_size,
        page_token: it.page_token,
        ..PushRequest::default()
    }
}

fn read_push(mut outer: Push03) -> PushConfig {
    let inner = outer.config.take().map_or_else(|| outer.clone(), |inner| *inner);
    let (task, id) = split_name(&inner.name);
    let config = read_webhook(inner.push_notification_config.clone().unwrap_or_default());
    PushConfig {
        task_id: first_of([&inner.task_id, split_name(&outer.parent).0, task]),
        id: first_of([&config.id, &outer.config_id, id]),
        ..config
    }
}

fn read_webhook(Webhook03 { id, url, token, authentication }: Webhook03) -> PushConfig {
    let authentication = authentication.map(|it| Authentication {
        scheme: it.schemes.into_iter().flatten().next().unwrap_or_default(),
        credentials: it.credentials,
    });
    PushConfig { id, url, token, authentication, ..PushConfig::default() }
}

fn write_webhook(config: &PushConfig) -> Webhook03 {
    let PushConfig { id, url, token, authentication, .. } = config.clone();
    let authentication =
        authentication.map(|Authentication { scheme, credentials }| Authentication03 {
            schemes: Some(Vec::from_iter((!scheme.is_empty()).then_some(scheme))),
            credentials,
        });
    Webhook03 { id, url, token, authentication }
}
