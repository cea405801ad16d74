//! The key with which a node signs cards and assertions. Core nodes have the same one.

use a2a_mesh_proto::json::encode;
use aws_lc_rs::error::KeyRejected;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::SigningKey;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub struct Signer {
    /// Every turn is signed for, and aws-lc takes a fraction of ed25519-dalek's time.
    pair: Ed25519KeyPair,
    /// The key's thumbprint (RFC 7638).
    pub id: String,
    /// How each of its JWTs begins.
    header: String,
}

impl Signer {
    pub fn new(key: &SigningKey) -> Result<Self, KeyRejected> {
        let pair = Ed25519KeyPair::from_seed_unchecked(key.as_bytes())?;
        let id = URL_SAFE_NO_PAD.encode(Sha256::digest(bare_jwk(&pair).to_string()));
        let header = json!({ "alg": "EdDSA", "typ": "JWT", "kid": id }).to_string();
        Ok(Self { pair, id, header: URL_SAFE_NO_PAD.encode(header) })
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = bare_jwk(&self.pair);
        jwk["kid"] = self.id.as_str().into();
        jwk["alg"] = "EdDSA".into();
        jwk["use"] = "sig".into();
        jwk
    }

    pub fn sign(&self, bytes: &[u8]) -> [u8; 64] {
        let signature = self.pair.sign(bytes);
        std::array::from_fn(|at| signature.as_ref()[at])
    }

    pub fn jwt(&self, claims: &impl Serialize) -> String {
        let signed = format!("{}.{}", self.header, URL_SAFE_NO_PAD.encode(encode(claims)));
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.sign(signed.as_bytes())))
    }
}

/// A thumbprint needs the members in this order.
fn bare_jwk(pair: &Ed25519KeyPair) -> Value {
    json!({ "crv": "Ed25519", "kty": "OKP", "x": URL_SAFE_NO_PAD.encode(pair.public_key()) })
}
