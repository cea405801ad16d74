//! The gateway's handshake: what this node says, and what a refusal means.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const PROTOCOL: u32 = 4;
/// The gateway knows a closed set of clients, and these two name a headless one.
const CLIENT: &str = "gateway-client";
const MODE: &str = "backend";
const ROLE: &str = "operator";
/// Without the admin scope, no message can reset a session or change the gateway.
const SCOPES: [&str; 2] = ["operator.read", "operator.write"];

pub(super) struct Credentials {
    pub(super) token: Option<String>,
    pub(super) password: Option<String>,
}

/// The parameters of `connect`. The time is the challenge's, so this node's clock does not matter.
pub(super) fn connect(
    key: &SigningKey,
    credentials: &Credentials,
    challenge: &Value,
    platform: &str,
) -> Value {
    let public = key.verifying_key();
    let nonce = challenge["nonce"].as_str().unwrap_or_default();
    let time = &challenge["ts"];
    let id = hex::encode(Sha256::digest(public));
    let scopes = SCOPES.join(",");
    let token = credentials.token.as_deref().unwrap_or_default();
    let signed =
        format!("v3|{id}|{CLIENT}|{MODE}|{ROLE}|{scopes}|{time}|{token}|{nonce}|{platform}|");
    let secrets = [("token", &credentials.token), ("password", &credentials.password)];
    json!({
        "minProtocol": PROTOCOL,
        "maxProtocol": PROTOCOL,
        "client": { "id": CLIENT, "mode": MODE, "version": env!("CARGO_PKG_VERSION"), "platform": platform },
        "role": ROLE,
        "scopes": SCOPES,
        "auth": secrets.into_iter().filter_map(|(name, secret)| Some((name, secret.clone()?))).collect::<Value>(),
        "device": {
            "id": id,
            "publicKey": URL_SAFE_NO_PAD.encode(public),
            "signature": URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()).to_bytes()),
            "signedAt": time,
            "nonce": nonce,
        },
    })
}

/// Why the answer to `connect` leaves this node unable to run a turn, with the cure.
pub(super) fn problem(answer: &Value) -> Option<String> {
    let error = &answer["error"];
    let granted = &answer["payload"]["auth"]["scopes"];
    if answer["ok"] == true {
        // A connect can succeed with no scopes at all.
        let missing = SCOPES
            .into_iter()
            .find(|scope| !granted.as_array().is_some_and(|it| it.contains(&json!(scope))))?;
        return Some(format!(
            "the gateway withholds the scope {missing}; approve this node's device for it (`openclaw devices list`)"
        ));
    }
    let said = error["message"].as_str().unwrap_or("it gives no reason");
    Some(match error["details"]["code"].as_str().unwrap_or_default() {
        "PAIRING_REQUIRED" => {
            let request = error["details"]["requestId"].as_str().unwrap_or_default();
            format!(
                "the gateway has not paired with this node; on its host, run `openclaw devices approve {request}`"
            )
        }
        "PROTOCOL_MISMATCH" => format!(
            "the gateway does not speak protocol {PROTOCOL}; upgrade whichever of OpenClaw and a2a-mesh is older"
        ),
        code if code.starts_with("AUTH_") => format!(
            "the gateway refuses the credentials ({code}); give the agent the token or password of gateway.auth in openclaw.json"
        ),
        _ => format!("the gateway refuses the connection: {said}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_one_that_a_real_gateway_accepted() {
        let credentials = Credentials { token: Some("test-token".into()), password: None };
        let challenge =
            json!({ "nonce": "09035410-0dc9-42cc-86dc-3e254fafeeda", "ts": 1798217904913u64 });
        assert_eq!(
            connect(&SigningKey::from_bytes(&[1; 32]), &credentials, &challenge, "linux")["device"]
                ["signature"],
            "o078bnYlhfZdAZO1lX203-1IFZM3wL-ptzQnZ8_SSuVLkXDu2shXf55ISZHNbMHOdcL8HZ84D7-EvyIAeKj4BQ"
        );
    }
}
