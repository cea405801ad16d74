//! `/agents`: the agents that a caller may use, and a search among them.

use a2a_mesh_actors::catalog::{Listed, Target};
use a2a_mesh_common::source::method_and_path;
use a2a_mesh_proto::{Error, Version};
use axum::response::Response;
use http::request::Parts;
use serde_json::{Value, json};

use super::{Frontend, json_response, paths, rest};

impl Frontend {
    pub(super) async fn serve_catalog(&self, head: &Parts) -> Response {
        let caller = self.callers.load_full().identify(head).await;
        let name = caller.as_ref().map(|it| it.name.clone()).unwrap_or_default();
        let found = async {
            let caller = caller?;
            caller.requests.take(head)?;
            self.note_token(Some(&caller), head);
            self.service.cards.find(Some(caller.who()), &words(head)?).await
        };
        match found.await {
            Ok(agents) => {
                let entries = Vec::from_iter(agents.into_iter().map(|it| self.entry(head, it)));
                json_response(200, json!({ "agents": entries }).to_string())
            }
            Err(error) => {
                let path = method_and_path(head);
                self.note_refusal(head, &name, &path, &Target::Default, &"".into(), &error);
                self.challenge(head, rest::refusal(Version::V1, &error))
            }
        }
    }

    fn entry(&self, head: &Parts, agent: Listed) -> Value {
        let mut entry = json!(agent);
        entry["url"] =
            format!("{}{}/", self.public_url(head), paths::base_path(&Target::Agent(agent.name)))
                .into();
        entry
    }
}

/// A mistyped parameter must not pass for a search that every agent fits.
fn words(head: &Parts) -> Result<String, Error> {
    let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let words = pairs.map(|(name, value)| match &*name {
        "find" => Ok(value + " "),
        _ => Err(Error::invalid(
            "the query",
            format_args!("has {:?}, and takes only find", format!("{name:.64}")),
        )),
    });
    words.collect::<Result<String, _>>().map(|it| it.trim_end().into())
}
