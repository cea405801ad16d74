//! Forwarded headers, which may be credentials. They are stored sealed, under a key that follows
//! from the node's, or from the mesh secret if the store is shared. So a copy of the store alone gives none away.

use std::collections::BTreeMap;

use a2a_mesh_common::data_dir;
use a2a_mesh_proto::json;
use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use ed25519_dalek::SigningKey;

pub(crate) type Headers = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) struct Seal(XChaCha20Poly1305);

#[derive(Debug, thiserror::Error)]
#[error("a task's headers were sealed with another key")]
pub(crate) struct Unopenable;

impl Seal {
    pub(crate) fn new(key: &SigningKey) -> Self {
        Self(XChaCha20Poly1305::new(&data_dir::derive(key, "a2a-mesh headers\0").into()))
    }

    /// Absent if there is none.
    pub(crate) fn close(&self, headers: &Headers) -> Option<Vec<u8>> {
        self.close_bytes((!headers.is_empty()).then(|| json::encode(headers))?.as_bytes())
    }

    pub(crate) fn open(&self, sealed: &[u8]) -> Result<Headers, Unopenable> {
        serde_json::from_slice(&self.open_bytes(sealed)?).map_err(|_| Unopenable)
    }

    pub(crate) fn close_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let nonce = rand::random::<[u8; 24]>();
        Some([&nonce[..], &self.0.encrypt(&nonce.into(), bytes).ok()?].concat())
    }

    pub(crate) fn open_bytes(&self, sealed: &[u8]) -> Result<Vec<u8>, Unopenable> {
        let (nonce, bytes) = sealed.split_first_chunk::<24>().ok_or(Unopenable)?;
        self.0.decrypt(&XNonce::from(*nonce), bytes).map_err(|_| Unopenable)
    }
}
