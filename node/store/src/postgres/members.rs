//! What the nodes know of their mesh: members, revocations, grants and invites.

use std::collections::{BTreeMap, BTreeSet};

use a2a_mesh_actors::store::{MemberStore, StoreError};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{NodeRecord, Signed};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prost::Message;
use tokio_postgres::Row;

use super::Database;
use super::params::{Param, text};
use super::rows::{at, damaged, node_at, time_at};
use crate::{Invites, StoredInvite, int};

/// A member whose record is the same is stored again once it has been seen this much later.
const SEEN_STEP: SignedDuration = SignedDuration::from_secs(60);

/// A record's incarnation and revision.
type Version = (u64, u64);

/// What this node has stored or read. Every node saves all that it knows, and most of it is there already.
#[derive(Default)]
pub(super) struct Saved {
    members: Mutex<BTreeMap<NodeId, (Version, Timestamp)>>,
    /// By their signatures.
    proofs: Mutex<BTreeSet<Vec<u8>>>,
}

fn signed(row: &Row) -> Result<Signed, StoreError> {
    Signed::decode(at::<&[u8]>(row, 0)?).map_err(damaged)
}

fn version(record: &Signed) -> Version {
    NodeRecord::decode(&*record.body).map(|it| it.version()).unwrap_or_default()
}

impl Database {
    async fn proofs(&self, are_grants: bool) -> Result<Vec<Signed>, StoreError> {
        let rows = self
            .readers
            .all("SELECT proof FROM a2a_mesh.proofs WHERE is_grant = $1", &[&are_grants])
            .await?;
        rows.iter().map(signed).collect()
    }

    async fn add_proofs(
        &self,
        are_grants: bool,
        mut proofs: Vec<(NodeId, Signed)>,
    ) -> Result<(), StoreError> {
        proofs.retain(|(_, it)| !self.saved.proofs.lock().contains(&*it.signature));
        if !proofs.is_empty() {
            let insert = "INSERT INTO a2a_mesh.proofs SELECT $1, sha256(proof), proof FROM unnest($2) AS proof ORDER BY 2
                          ON CONFLICT DO NOTHING RETURNING a2a_mesh.be_durable()";
            let encoded = Vec::from_iter(proofs.iter().map(|(_, it)| it.encode_to_vec()));
            self.readers.all(insert, &[&are_grants, &encoded]).await?;
            self.saved.proofs.lock().extend(proofs.iter().map(|(_, it)| it.signature.to_vec()));
        }
        Ok(())
    }

    /// Of two records the newer stands.
    async fn add_members(&self, members: &[(NodeId, Signed, Timestamp)]) -> Result<(), StoreError> {
        let insert = "INSERT INTO a2a_mesh.members AS old SELECT * FROM unnest($1, $2, $3, $4, $5) ORDER BY 1
            ON CONFLICT (node) DO UPDATE SET record = excluded.record, incarnation = excluded.incarnation,
                revision = excluded.revision, seen = greatest(excluded.seen, old.seen)
            WHERE (excluded.incarnation, excluded.revision) >= (old.incarnation, old.revision)";
        let versions = Vec::from_iter(members.iter().map(|it| version(&it.1)));
        let params: [&dyn Param; 5] = [
            &Vec::from_iter(members.iter().map(|it| &it.0.0[..])),
            &Vec::from_iter(members.iter().map(|it| it.1.encode_to_vec())),
            &Vec::from_iter(versions.iter().map(|it| int(it.0))),
            &Vec::from_iter(versions.iter().map(|it| int(it.1))),
            &Vec::from_iter(members.iter().map(|it| it.2.as_millisecond())),
        ];
        self.readers.all(insert, &params).await?;
        self.saved
            .members
            .lock()
            .extend(members.iter().zip(versions).map(|(it, version)| (it.0, (version, it.2))));
        Ok(())
    }

    /// One that has a lease, or a newer record, has come back.
    async fn remove_member(
        &self,
        node: NodeId,
        (incarnation, revision): Version,
    ) -> Result<(), StoreError> {
        let delete =
            "DELETE FROM a2a_mesh.members WHERE node = $1 AND (incarnation, revision) <= ($2, $3)
                      AND node NOT IN (SELECT node FROM a2a_mesh.leases)";
        self.readers.all(delete, &[&&node.0[..], &int(incarnation), &int(revision)]).await?;
        self.saved.members.lock().remove(&node);
        Ok(())
    }

    /// An invite that is there already stays as it is.
    pub(super) async fn put_invite(
        &self,
        digest: [u8; 32],
        invite: &StoredInvite,
        replaces: bool,
    ) -> Result<(), StoreError> {
        let insert = "WITH old AS (DELETE FROM a2a_mesh.invites WHERE $7 AND name = $3 AND node IS NULL AND digest <> $1)
            INSERT INTO a2a_mesh.invites VALUES ($1, $2, $3, $4, $5, $6, $8) ON CONFLICT DO NOTHING RETURNING a2a_mesh.be_durable()";
        let StoredInvite { mesh, name, agents, expires, node, uses } = invite;
        let node = node.as_ref().map(|it| &it.0[..]);
        self.readers
            .all(
                insert,
                &[
                    &&digest[..],
                    &&mesh[..],
                    name,
                    agents,
                    &expires.as_millisecond(),
                    &node,
                    &replaces,
                    &uses.map(i64::from),
                ],
            )
            .await
            .map(drop)
    }
}

#[async_trait]
impl MemberStore for Database {
    async fn members(&self) -> Result<Vec<(Signed, Timestamp)>, StoreError> {
        let read = |row: &Row| {
            let (record, seen) = (signed(row)?, time_at(row, 1)?);
            self.saved
                .members
                .lock()
                .extend(node_at(row, 2)?.map(|node| (node, (version(&record), seen))));
            Ok((record, seen))
        };
        self.readers
            .all("SELECT record, seen, node FROM a2a_mesh.members", &[])
            .await?
            .iter()
            .map(read)
            .collect()
    }

    async fn revocations(&self) -> Result<Vec<Signed>, StoreError> {
        self.proofs(false).await
    }

    async fn grants(&self) -> Result<Vec<Signed>, StoreError> {
        self.proofs(true).await
    }

    async fn set_members(
        &self,
        mut members: Vec<(NodeId, Signed, Timestamp)>,
        revocations: Vec<(NodeId, Signed)>,
        grants: Vec<(NodeId, Signed)>,
    ) -> Result<(), StoreError> {
        self.add_proofs(false, revocations).await?;
        self.add_proofs(true, grants).await?;
        let mut saved = self.saved.members.lock().clone();
        members.retain(|(node, record, seen)| {
            saved.remove(node).is_none_or(|old| {
                old.0 < version(record) || seen.duration_since(old.1) >= SEEN_STEP
            })
        });
        if !members.is_empty() {
            self.add_members(&members).await?;
        }
        for (forgotten, (version, _)) in saved {
            self.remove_member(forgotten, version).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Invites for Database {
    async fn add_invite(&self, digest: [u8; 32], invite: StoredInvite) -> Result<(), StoreError> {
        self.put_invite(digest, &invite, true).await
    }

    async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError> {
        let delete = "DELETE FROM a2a_mesh.invites WHERE name = $1 AND node IS NULL RETURNING a2a_mesh.be_durable()";
        Ok(self.readers.all(delete, &[&text(name)]).await?.len())
    }

    async fn invite(&self, digest: [u8; 32]) -> Result<Option<StoredInvite>, StoreError> {
        let select = format!("SELECT {INVITE} FROM a2a_mesh.invites WHERE digest = $1");
        self.readers.all(&select, &[&&digest[..]]).await?.first().map(invite).transpose()
    }

    async fn redeem_invite(&self, digest: [u8; 32], node: NodeId) -> Result<bool, StoreError> {
        let take = "UPDATE a2a_mesh.invites SET node = $1 WHERE digest = $2 AND coalesce(node, $1) = $1 RETURNING a2a_mesh.be_durable()";
        Ok(!self.readers.all(take, &[&&node.0[..], &&digest[..]]).await?.is_empty())
    }

    async fn enrol(
        &self,
        digest: [u8; 32],
        own_digest: [u8; 32],
        redeemed: StoredInvite,
    ) -> Result<bool, StoreError> {
        // The lock orders those who ask at once, so only one gets the last use, or a name.
        let enrol = "WITH open AS (SELECT FROM a2a_mesh.invites WHERE digest = $1 AND uses > 0 FOR UPDATE),
            added AS (INSERT INTO a2a_mesh.invites SELECT $2, $3, $4, $5, $6, $7 FROM open ON CONFLICT DO NOTHING RETURNING 1)
            UPDATE a2a_mesh.invites SET uses = uses - 1 FROM added WHERE digest = $1 RETURNING a2a_mesh.be_durable()";
        let StoredInvite { mesh, name, agents, expires, node, .. } = &redeemed;
        let node = node.as_ref().map(|it| &it.0[..]);
        let params: [&dyn Param; 7] = [
            &&digest[..],
            &&own_digest[..],
            &&mesh[..],
            name,
            agents,
            &expires.as_millisecond(),
            &node,
        ];
        Ok(!self.readers.all(enrol, &params).await?.is_empty())
    }

    async fn invites(&self, mesh: [u8; 32]) -> Result<Vec<StoredInvite>, StoreError> {
        let select = format!("SELECT {INVITE} FROM a2a_mesh.invites WHERE mesh = $1");
        self.readers.all(&select, &[&&mesh[..]]).await?.iter().map(invite).collect()
    }
}

const INVITE: &str = "mesh, name, agents, expires, node, uses";

fn invite(row: &Row) -> Result<StoredInvite, StoreError> {
    Ok(StoredInvite {
        mesh: at::<&[u8]>(row, 0)?.try_into().map_err(damaged)?,
        name: at(row, 1)?,
        agents: at(row, 2)?,
        expires: time_at(row, 3)?,
        node: node_at(row, 4)?,
        uses: at::<Option<i64>>(row, 5)?.map(u32::try_from).transpose().map_err(damaged)?,
    })
}
