//! The Agent Card.

use crate::json::Object;

proto_json! {
    pub struct AgentCard {
        pub name: String,
        pub description: String,
        pub version: String,
        pub supported_interfaces: Vec<Interface>,
        pub capabilities: Capabilities,
        pub security_schemes: Option<Object>,
        pub security_requirements: Vec<Object>,
        pub default_input_modes: Vec<String>,
        pub default_output_modes: Vec<String>,
        pub skills: Vec<Skill>,
    }

    pub struct Interface {
        pub url: String,
        pub protocol_binding: String,
        pub protocol_version: String,
    }

    pub struct Capabilities {
        pub streaming: bool,
    }

    pub struct Skill {
        pub id: String,
        pub name: String,
        pub description: String,
        pub tags: Vec<String>,
        pub examples: Vec<String>,
        pub input_modes: Vec<String>,
        pub output_modes: Vec<String>,
    }
}
