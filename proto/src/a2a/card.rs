//! The Agent Card. [`crate::card`] reads and writes its forms.

use crate::json::Object;

proto_json! {
    pub struct AgentCard {
        pub name: String,
        pub description: String,
        pub version: String,
        pub provider: Option<Provider>,
        pub documentation_url: String,
        pub icon_url: String,
        pub supported_interfaces: Vec<Interface>,
        pub capabilities: Capabilities,
        pub security_schemes: Option<Object>,
        pub security_requirements: Vec<Object>,
        pub default_input_modes: Vec<String>,
        pub default_output_modes: Vec<String>,
        pub skills: Vec<Skill>,
        pub signatures: Vec<Signature>,
    }

    pub struct Provider {
        pub organization: String,
        pub url: String,
    }

    pub struct Interface {
        pub url: String,
        pub protocol_binding: String,
        pub protocol_version: String,
        pub tenant: String,
    }

    pub struct Capabilities {
        pub streaming: bool,
        pub push_notifications: bool,
        pub extended_agent_card: bool,
        pub extensions: Vec<Extension>,
    }

    pub struct Extension {
        pub uri: String,
        pub description: String,
        pub required: bool,
        pub params: Option<Object>,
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

    /// A JWS with a detached payload.
    pub struct Signature {
        pub protected: String,
        pub signature: String,
    }
}
