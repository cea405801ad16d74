//! The key with which a node signs cards and assertions. Core nodes have the same one.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer as _, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub struct Signer {
    key: SigningKey,
    /// The key's thumbprint (RFC 7638).
    pub id: String,
}

impl Signer {
    pub fn new(key: SigningKey) -> Self {
        let id = URL_SAFE_NO_PAD.encode(Sha256::digest(bare_jwk(&key).to_string()));
        Self { key, id }
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = bare_jwk(&self.key);
        jwk["kid"] = self.id.as_str().into();
        jwk["alg"] = "EdDSA".into();
        jwk["use"] = "sig".into();
        jwk
    }

    pub fn sign(&self, bytes: &[u8]) -> [u8; 64] {
        self.key.sign(bytes).to_bytes()
    }

    pub fn jwt(&self, claims: &Value) -> String {
        let header = json!({ "alg": "EdDSA", "typ": "JWT", "kid": self.id });
        let signed =
            [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.sign(signed.as_bytes())))
    }
}

fn bare_jwk(key: &SigningKey) -> Value {
    json!({ "crv": "Ed25519", "kty": "OKP", "x": URL_SAFE_NO_PAD.encode(key.verifying_key()) })
}
