//! Forwarded headers, which may be credentials. They are stored sealed, under a key that follows
//! from the node's, so a copy of the store alone gives none away.

use std::collections::BTreeMap;

use a2a_mesh_common::data_dir;
use a2a_mesh_common::screen::TRACEPARENT;
use a2a_mesh_proto::json;
use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use ed25519_dalek::SigningKey;
use rusqlite::{Connection, params};

use super::events::SAID;
use super::json_at;
use super::stage::ENDED;

pub(super) type Headers = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Seal(XChaCha20Poly1305);

#[derive(Debug, thiserror::Error)]
#[error("a task's headers were sealed with another key")]
pub(super) struct Unopenable;

impl Seal {
    pub(super) fn new(key: &SigningKey) -> Self {
        Self(XChaCha20Poly1305::new(&data_dir::derive(key, "a2a-mesh headers\0").into()))
    }

    /// Absent if there is none.
    pub(super) fn close(&self, headers: &Headers) -> Option<Vec<u8>> {
        let text = (!headers.is_empty()).then(|| json::encode(headers))?;
        let nonce = rand::random::<[u8; 24]>();
        Some([&nonce[..], &self.0.encrypt(&nonce.into(), text.as_bytes()).ok()?].concat())
    }

    pub(super) fn open(&self, sealed: &[u8]) -> Result<Headers, Unopenable> {
        let (nonce, text) = sealed.split_first_chunk::<24>().ok_or(Unopenable)?;
        let text = self.0.decrypt(&XNonce::from(*nonce), text).map_err(|_| Unopenable)?;
        serde_json::from_slice(&text).map_err(|_| Unopenable)
    }

    /// Format 1 has them in each turn's event. A task that has not ended keeps those of its last.
    pub(super) fn take_from_logs(&self, sql: &Connection) -> rusqlite::Result<()> {
        let select = format!(
            "SELECT place, body -> '$.turn.headers' FROM events INDEXED BY events_said
             WHERE {SAID} AND json_valid(body) AND body -> '$.turn.headers' IS NOT NULL ORDER BY place"
        );
        let mut select = sql.prepare(&select)?;
        for turn in
            select.query_map([], |row| Ok((row.get::<_, i64>(0)?, json_at::<Headers>(row, 1)?)))?
        {
            let (place, headers) = turn?;
            let (kept, secret): (Headers, Headers) =
                headers.into_iter().partition(|(name, _)| name == TRACEPARENT);
            if secret.is_empty() {
                continue;
            }
            sql.prepare_cached("UPDATE events SET body = json_set(body, '$.turn.headers', json(?)) WHERE place = ?")?
                .execute(params![json::encode(&kept), place])?;
            sql.prepare_cached(
                "UPDATE tasks SET headers = ? WHERE number = ? >> 24 AND stage != ?",
            )?
            .execute(params![self.close(&secret), place, ENDED])?;
        }
        Ok(())
    }
}
