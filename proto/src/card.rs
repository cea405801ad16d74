//! The forms of an Agent Card: whatever agents serve, and the one that both generations read.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

use crate::a2a::{AgentCard, Capabilities, Extension, Interface, Provider, Signature, Skill};
use crate::json::{self, Json, Object};
use crate::{Binding, Error, Version};

/// The header in which nodes take an API key, and send one unless a card says otherwise.
pub const API_KEY: &str = "X-API-Key";

/// Where a request carries an API key, and under which name.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyPlace {
    Header(String),
    Query(String),
    Cookie(String),
}

/// Reads a card of either generation. Real cards are sloppy, so a field of the wrong type counts
/// as absent, and one value counts as a list of one. Security is left out: operators configure it.
pub fn read(text: &[u8]) -> Result<AgentCard, Error> {
    let card = parse(text)?;
    let card = Loose(&card);
    let capabilities = card.field("capabilities");
    let provider = card.field("provider");
    let read = AgentCard {
        name: card.text("name"),
        description: card.text("description"),
        version: card.text("version"),
        provider: Some(Provider {
            organization: provider.text("organization"),
            url: provider.text("url"),
        })
        .filter(|it| !it.organization.is_empty() && !it.url.is_empty()),
        documentation_url: card.text("documentationUrl"),
        icon_url: card.text("iconUrl"),
        supported_interfaces: interfaces(card),
        capabilities: Capabilities {
            streaming: capabilities.flag("streaming"),
            push_notifications: capabilities.flag("pushNotifications"),
            extended_agent_card: capabilities.flag("extendedAgentCard")
                || card.flag("supportsAuthenticatedExtendedCard"),
            extensions: capabilities.list("extensions").filter_map(extension).collect(),
        },
        default_input_modes: card.texts("defaultInputModes"),
        default_output_modes: card.texts("defaultOutputModes"),
        skills: card.list("skills").filter_map(skill).collect(),
        ..AgentCard::default()
    };
    if read.name.is_empty() && read.supported_interfaces.is_empty() {
        return Err(Error::invalid("card", "has neither a name nor a URL"));
    }
    Ok(read)
}

fn parse(text: &[u8]) -> Result<Value, Error> {
    json::decode(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), "card")
}

/// Where a card of either generation wants an API key. A scheme that it requires comes first.
pub fn key_place(text: &[u8]) -> Option<KeyPlace> {
    let card = parse(text).ok()?;
    let card = Loose(&card);
    let is_required = |name: &str| {
        let new = card.list("securityRequirements").map(|it| it.field("schemes"));
        new.chain(card.list("security")).any(|it| it.0.get(name).is_some())
    };
    let place = |(name, scheme): (&String, &Value)| {
        let wrapped = Loose(scheme).field("apiKeySecurityScheme");
        let scheme = if wrapped.0.is_object() { wrapped } else { Loose(scheme) };
        let key = Some(scheme.text("name")).filter(|key| !key.is_empty())?;
        let location = [scheme.text("location"), scheme.text("in")].into_iter().max()?;
        let place = match &*location.to_ascii_lowercase() {
            "header" => KeyPlace::Header(key),
            "query" => KeyPlace::Query(key),
            "cookie" => KeyPlace::Cookie(key),
            _ => return None,
        };
        Some((!is_required(name), place))
    };
    let places = card.field("securitySchemes").0.as_object()?.iter().filter_map(place);
    places.min_by_key(|(is_optional, _)| *is_optional).map(|(_, place)| place)
}

fn interfaces(card: Loose) -> Vec<Interface> {
    let interface = |it: Loose, binding: &str, version: String| Interface {
        url: it.text("url"),
        protocol_binding: [it.text(binding), it.text("transport"), Binding::JsonRpc.name().into()]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or_default(),
        protocol_version: version,
        tenant: it.text("tenant"),
    };
    let mut found: Vec<_> = (card.list("supportedInterfaces"))
        .map(|it| interface(it, "protocolBinding", it.text("protocolVersion")))
        .collect();
    if found.is_empty() {
        // A card of this shape is served by a 0.3 SDK, whatever version its author typed.
        let old = || Version::V03.name().to_owned();
        found.push(interface(card, "preferredTransport", old()));
        found.extend(card.list("additionalInterfaces").map(|it| interface(it, "transport", old())));
    }
    let mut unique = Vec::new();
    for interface in found {
        if !interface.url.is_empty() && !unique.contains(&interface) {
            unique.push(interface);
        }
    }
    unique
}

fn skill(skill: Loose) -> Option<Skill> {
    let id = [skill.text("id"), skill.text("name"), skill.own_text()];
    Some(Skill {
        id: id.into_iter().find(|id| !id.is_empty())?,
        name: skill.text("name"),
        description: skill.text("description"),
        tags: skill.texts("tags"),
        examples: skill.texts("examples"),
        input_modes: skill.texts("inputModes"),
        output_modes: skill.texts("outputModes"),
    })
}

fn extension(extension: Loose) -> Option<Extension> {
    Some(Extension {
        uri: Some(extension.text("uri")).filter(|uri| !uri.is_empty())?,
        description: extension.text("description"),
        required: extension.flag("required"),
        params: Object::try_from(Json::of(extension.field("params").0)).ok(),
    })
}

#[derive(Clone, Copy)]
struct Loose<'a>(&'a Value);

impl<'a> Loose<'a> {
    /// Finds `name` in camel or snake case.
    fn field(self, name: &str) -> Self {
        let mut fields = self.0.as_object().into_iter().flatten();
        let found = fields.find(|(key, _)| key.replace('_', "").eq_ignore_ascii_case(name));
        Self(found.map_or(&Value::Null, |(_, value)| value))
    }

    fn own_text(self) -> String {
        match self.0 {
            Value::String(text) => text.trim().to_owned(),
            Value::Number(number) => number.to_string(),
            _ => String::new(),
        }
    }

    fn text(self, name: &str) -> String {
        self.field(name).own_text()
    }

    fn flag(self, name: &str) -> bool {
        *self.field(name).0 == true || self.text(name).eq_ignore_ascii_case("true")
    }

    fn list(self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        let items = match self.field(name).0 {
            Value::Array(items) => items,
            Value::Null => &[][..],
            one => std::slice::from_ref(one),
        };
        items.iter().map(Self)
    }

    fn texts(self, name: &str) -> Vec<String> {
        self.list(name).map(Self::own_text).filter(|text| !text.is_empty()).collect()
    }
}

/// Declares that callers present their token, as a bearer token or as an API key.
/// `providers` has the name and the discovery URL of each OpenID provider whose tokens will do.
pub fn require_token(card: &mut AgentCard, providers: &[(&str, String)]) {
    let object = |value| Object::try_from(Json::of(&value)).ok();
    let mut schemes = json!({
        "bearer": { "httpAuthSecurityScheme": { "scheme": "Bearer" } },
        "apiKey": { "apiKeySecurityScheme": { "location": "header", "name": API_KEY } },
    });
    for (name, url) in providers {
        schemes[name] = json!({ "openIdConnectSecurityScheme": { "openIdConnectUrl": url } });
    }
    card.security_schemes = object(schemes);
    let names = OWN_SCHEMES.into_iter().chain(providers.iter().map(|it| it.0));
    let requirement = |scheme: &str| object(json!({ "schemes": { scheme: { "list": [] } } }));
    card.security_requirements = names.filter_map(requirement).collect();
}

/// The names of the security schemes that a node's card has beside its issuers'.
pub const OWN_SCHEMES: [&str; 2] = ["bearer", "apiKey"];

/// The 1.0 card with the fields of 0.3 added, which each generation reads as its own.
pub fn union(card: &AgentCard) -> Value {
    let mut union = json!(card);
    // 0.3 requires these even when they are empty.
    union["skills"] = json!(card.skills);
    union["capabilities"] = json!(card.capabilities);
    let is_old = |it: &&Interface| it.protocol_version == Version::V03.name();
    let old: Vec<_> = card.supported_interfaces.iter().filter(is_old).collect();
    if let Some(first) = old.first() {
        union["protocolVersion"] = "0.3.0".into();
        union["url"] = json!(first.url);
        union["preferredTransport"] = json!(first.protocol_binding);
        let interface =
            |it: &&Interface| json!({ "url": it.url, "transport": it.protocol_binding });
        union["additionalInterfaces"] = old.iter().map(interface).collect();
    }
    if card.capabilities.extended_agent_card {
        union["supportsAuthenticatedExtendedCard"] = true.into();
    }
    if let Some(bearer) = union.pointer_mut("/securitySchemes/bearer") {
        bearer["type"] = "http".into();
        bearer["scheme"] = "Bearer".into();
        let key = &mut union["securitySchemes"]["apiKey"];
        key["type"] = "apiKey".into();
        key["in"] = "header".into();
        key["name"] = API_KEY.into();
        let mut security = vec![json!({ "bearer": [] }), json!({ "apiKey": [] })];
        for (name, scheme) in union["securitySchemes"].as_object_mut().into_iter().flatten() {
            if let Some(url) = scheme.pointer("/openIdConnectSecurityScheme/openIdConnectUrl") {
                scheme["openIdConnectUrl"] = url.clone();
                scheme["type"] = "openIdConnect".into();
                security.push(json!({ name: [] }));
            }
        }
        union["security"] = security.into();
        // It is optional, and the Go SDK cannot parse a card that has it. A 1.0 client that states
        // its version gets the other card, and Python's, which does not, reads `security`.
        union.as_object_mut().and_then(|it| it.remove("securityRequirements"));
    }
    union
}

/// The 0.3 protobuf schema has the requirements of 1.0 under the name of 0.3.
pub(crate) fn protobuf_03(card: &AgentCard) -> Value {
    let mut value = union(card);
    value["security"] = json!(card.security_requirements);
    value
}

/// Signs the card once for each generation that it has an interface for, since each one's
/// verifiers see only their own fields. `sign` makes an Ed25519 signature.
pub fn sign(
    card: &mut AgentCard,
    key_id: &str,
    key_set_url: &str,
    sign: impl Fn(&[u8]) -> [u8; 64],
) {
    card.signatures.clear();
    let header = json!({ "alg": "EdDSA", "typ": "JOSE", "kid": key_id, "jku": key_set_url });
    let protected = URL_SAFE_NO_PAD.encode(header.to_string());
    let canonical = |view| serde_json_canonicalizer::to_string(&without_empties(view)?).ok();
    let payloads = [
        canonical(json!(card)),
        view_of_03(union(card)).and_then(canonical).map(|it| as_ascii(&it)),
    ];
    for payload in payloads.into_iter().flatten() {
        let signed = format!("{protected}.{}", URL_SAFE_NO_PAD.encode(payload));
        let signature = URL_SAFE_NO_PAD.encode(sign(signed.as_bytes()));
        card.signatures.push(Signature { protected: protected.clone(), signature });
    }
}

/// What the 0.3 Python SDK verifies: its own fields, less those that have their default value.
fn view_of_03(mut union: Value) -> Option<Value> {
    union.get("url")?;
    let unseen = [
        ("", "supportedInterfaces"),
        ("", "protocolVersion"),
        ("", "preferredTransport"),
        ("/capabilities", "extendedAgentCard"),
        ("/securitySchemes/bearer", "httpAuthSecurityScheme"),
        ("/securitySchemes/bearer", "type"),
        ("/securitySchemes/apiKey", "apiKeySecurityScheme"),
        ("/securitySchemes/apiKey", "type"),
    ];
    for (parent, key) in unseen {
        union.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|it| it.remove(key));
    }
    Some(union)
}

/// That SDK does not follow RFC 8785: it escapes all that is not printable ASCII.
fn as_ascii(text: &str) -> String {
    let escape = |unit| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

/// The official SDKs drop every empty string, list and object before they verify.
fn without_empties(value: Value) -> Option<Value> {
    match value {
        Value::Array(items) => {
            let items: Vec<_> = items.into_iter().filter_map(without_empties).collect();
            (!items.is_empty()).then(|| items.into())
        }
        Value::Object(fields) => {
            let kept = |(key, value)| Some((key, without_empties(value)?));
            let fields: Map<_, _> = fields.into_iter().filter_map(kept).collect();
            (!fields.is_empty()).then(|| fields.into())
        }
        Value::Null => None,
        other => Some(other).filter(|it| *it != ""),
    }
}
