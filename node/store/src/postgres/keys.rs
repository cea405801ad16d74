//! Carries the store's key, which seals headers and names conversations, from one mesh secret to the next.

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_common::data_dir;
use ed25519_dalek::SigningKey;

use super::pool::Pool;
use super::rows::{at, damaged};
use crate::headers::Seal;

/// It tells nothing of the secret.
pub(super) fn name(key: &SigningKey) -> Vec<u8> {
    data_dir::derive(key, "a2a-mesh leases\0").into()
}

/// The key that one of `keys` has been left, or else the oldest of them.
pub(super) async fn unseal(pool: &Pool, keys: &[SigningKey]) -> Result<SigningKey, StoreError> {
    for key in keys {
        let rows =
            pool.all("SELECT sealed FROM a2a_mesh.keys WHERE secret = $1", &[&name(key)]).await?;
        if let Some(row) = rows.first() {
            let bytes = Seal::new(key).open_bytes(at(row, 0)?).map_err(damaged)?;
            return SigningKey::try_from(&bytes[..]).map_err(damaged);
        }
    }
    keys.last().cloned().ok_or_else(|| StoreError::Failed("the node has no key".into()))
}

/// Leaves `stores_key` to the new secret, if there is an old one too.
pub(super) async fn pass_on(
    pool: &Pool,
    keys: &[SigningKey],
    stores_key: &SigningKey,
) -> Result<(), StoreError> {
    let [new, _] = keys else { return Ok(()) };
    let sealed = Seal::new(new).close_bytes(stores_key.as_bytes());
    let insert = "INSERT INTO a2a_mesh.keys VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING a2a_mesh.be_durable()";
    pool.all(insert, &[&name(new), &sealed]).await.map(drop)
}
