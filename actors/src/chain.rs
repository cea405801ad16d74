//! The agents that a request has been delegated through, which is what shows a ring.
//!
//! A worker adds its agent as it hands over a turn, and an agent that delegates passes the list on.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::json::{self, Json, Object};

/// In the metadata of a request, or of its message.
pub const KEY: &str = "a2a-mesh/chain";

/// With its node, since an agent of another mesh may have the same name.
pub(crate) fn link(agent: &str, node: NodeId) -> String {
    format!("{agent}@{node}")
}

/// The longer, if both the request and its message have one.
pub(crate) fn of(metadata: [&Option<Object>; 2]) -> Vec<String> {
    let listed = metadata.into_iter().flatten().filter_map(|it| it.get(KEY));
    let chains = listed.filter_map(|it| json::decode::<Vec<Json>>(it.as_str().as_bytes(), "").ok());
    // An entry of the wrong type is still a hop.
    let link = |entry: Json| json::decode(entry.as_str().as_bytes(), "").unwrap_or_default();
    chains.max_by_key(Vec::len).into_iter().flatten().map(link).collect()
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn chains() {
        a2a_mesh_fuzz::target!([r#"{"a2a-mesh/chain":["a@1",2,null]}"#], |bytes| {
            assert!(of([&json::decode(bytes, "").ok(), &None]).len() <= bytes.len());
        });
    }
}
