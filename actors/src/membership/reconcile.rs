//! Anti-entropy: two nodes compare what they know, which repairs what gossip has missed.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{ReconcileReply, ReconcileRequest, RecordVersion, Sighting, Signed};
use jiff::Timestamp;

use super::signatures::Signatures;
use super::{Gossip, Grant, Heard, Learned, Member, Membership, State, grants};
use crate::clock::{TimeExt, millis};

/// The occasion of a reconciliation. It decides who is believed about who is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// This node has been out of touch, so the peer knows better.
    Returning,
    /// This node has been in touch with invited nodes only. The peer may know of more that are up,
    /// and may not know of those.
    Rejoining,
    /// The peer may be the one that has been out of touch, so its deaths are not believed.
    Meeting,
    /// The session has been open for a while, so a disagreement is checked by a suspicion.
    Settled,
    /// An informant has sent a bulletin, which says by itself who is up.
    Told,
}

/// What a reconciliation brought, all of it verified.
#[derive(Debug, Default)]
pub(crate) struct News {
    pub(crate) records: Vec<Heard>,
    pub(crate) revocations: Vec<(NodeId, Signed)>,
    pub(crate) grants: Vec<Grant>,
}

impl News {
    /// What does not verify is left out.
    pub(crate) fn of(reply: ReconcileReply, signatures: &Signatures) -> Self {
        let heard = |Sighting { record, down_for_ms }| {
            let verified = signatures.verify_record(record?).ok()?;
            Some(Heard { verified, down_for: down_for_ms.map(Duration::from_millis) })
        };
        let revoked = |proof| Some((signatures.verify_revocation(&proof)?, proof));
        Self {
            records: reply.records.into_iter().filter_map(heard).collect(),
            revocations: reply.revocations.into_iter().filter_map(revoked).collect(),
            grants: reply.grants.into_iter().filter_map(|it| signatures.verify_grant(it)).collect(),
        }
    }
}

impl Membership {
    /// Takes in one record of a reconciliation. Returns what the rest of the mesh should hear.
    pub(crate) fn merge(
        &mut self,
        heard: Heard,
        occasion: Occasion,
        now: Timestamp,
    ) -> (Learned, Option<Gossip>) {
        let node = heard.verified.node;
        let version = heard.verified.record.version();
        let is_up = heard.down_for.is_none();
        let signed = heard.verified.signed.clone();
        let learned = self.learn(heard, now);
        let member = self.get(node).filter(|member| member.version() == version);
        let disagrees =
            member.is_some_and(|member| member.state != State::Left && member.is_up() != is_up);
        let gossip = match occasion {
            Occasion::Returning if disagrees => {
                self.set_state(node, if is_up { State::Alive } else { State::Dead }, now);
                None
            }
            Occasion::Rejoining if disagrees && is_up => {
                self.set_state(node, State::Alive, now);
                None
            }
            Occasion::Returning | Occasion::Told => None,
            // Only the node itself can settle it, and a suspicion is how it is asked to.
            _ if disagrees && is_up => Some(Gossip::Suspicion { node, version }),
            Occasion::Settled if disagrees => self.suspect(node, version, now),
            // Those who share this node's side of a healed partition lack it too.
            _ => (learned != Learned::Nothing && is_up).then_some(Gossip::Record(signed)),
        };
        (learned, gossip)
    }

    /// Ends a reconciliation on [returning](Occasion::Returning). The suspicions that this node has
    /// raised while it was out of touch have reached nobody, so nobody will answer them.
    pub(crate) fn drop_suspicions(&mut self, now: Timestamp) {
        let suspects = self.members().filter(|it| it.state == State::Suspect).map(Member::node);
        for node in Vec::from_iter(suspects) {
            self.set_state(node, State::Alive, now);
        }
    }

    /// What to tell `peer` so that it can work out where this node's view differs from its own.
    /// Views mostly agree, and a list grows with the mesh, so a digest is tried first.
    pub fn summary(&self, peer: NodeId, in_full: bool) -> ReconcileRequest {
        let version = |member: &Member| member.version_for(peer);
        let known = match in_full {
            true => self.members().map(version).collect(),
            false => self.get(peer).map(version).into_iter().collect(),
        };
        ReconcileRequest {
            members_digest: (!in_full).then(|| self.digest(peer)),
            grants_digest: grants::digest(self.grants()),
            ..self.request(known)
        }
    }

    /// The same where either node is invited, or may be. It names only core nodes, and `peer`.
    pub(crate) fn summary_of_cores(&self, peer: NodeId) -> ReconcileRequest {
        let members = self.cores().chain(self.get(peer).filter(|it| !it.verified.is_core));
        self.request(members.map(|it| it.version_for(peer)).collect())
    }

    fn request(&self, known: Vec<RecordVersion>) -> ReconcileRequest {
        let revocations_digest = self.revocations_digest().to_vec().into();
        ReconcileRequest { known, revocations_digest, ..ReconcileRequest::default() }
    }

    /// Equal on this node and on `peer` if they agree about all the others.
    fn digest(&self, peer: NodeId) -> u64 {
        let others = self.members().filter(|member| member.node() != peer);
        others.fold(0, |sum, it| sum.wrapping_add(it.fingerprint.rotate_left(it.is_up().into())))
    }

    /// All that `asker` lacks by its `summary`, apart from this node's own record and time.
    pub fn reply(
        &self,
        asker: NodeId,
        summary: &ReconcileRequest,
        now: Timestamp,
    ) -> ReconcileReply {
        let records = self.answer(asker, summary, now);
        let lacks_grants = summary.grants_digest != grants::digest(self.grants());
        ReconcileReply {
            differs: records.is_none(),
            records: records.unwrap_or_default(),
            revocations: self.revocations_for(summary),
            grants: self.grants().filter(|_| lacks_grants).map(|it| it.signed.clone()).collect(),
            time_ms: 0,
        }
    }

    /// The same where either node is invited.
    pub(crate) fn reply_of_cores(
        &self,
        asker: NodeId,
        summary: &ReconcileRequest,
        now: Timestamp,
    ) -> ReconcileReply {
        let grants = [asker, self.settings.node].into_iter().filter_map(|it| self.grants.get(&it));
        ReconcileReply {
            records: news_among(self.cores().filter(|it| it.node() != asker), &summary.known, now),
            revocations: self.revocations_for(summary),
            grants: grants.map(|it| it.signed.clone()).collect(),
            ..ReconcileReply::default()
        }
    }

    pub(super) fn revocations_for(&self, summary: &ReconcileRequest) -> Vec<Signed> {
        let lacks_any = summary.revocations_digest != self.revocations_digest()[..];
        self.revocations().filter(|_| lacks_any).map(|(_, proof)| proof.clone()).collect()
    }

    /// The records that answer the [summary](Self::summary) of `asker`. Absent if its digest does not match.
    pub fn answer(
        &self,
        asker: NodeId,
        summary: &ReconcileRequest,
        now: Timestamp,
    ) -> Option<Vec<Sighting>> {
        match summary.members_digest {
            Some(digest) => (digest == self.digest(asker)).then(Vec::new),
            None => Some(news_among(self.members(), &summary.known, now)),
        }
    }
}

impl Member {
    /// No gossip may reach `peer`, so this is how it hears of a suspicion of itself.
    fn version_for(&self, peer: NodeId) -> RecordVersion {
        self.record_version(!self.is_up() || (self.node() == peer && self.state == State::Suspect))
    }

    pub(super) fn record_version(&self, down: bool) -> RecordVersion {
        let (incarnation, revision) = self.version();
        RecordVersion { node: self.node().0.to_vec().into(), incarnation, revision, down }
    }
}

/// The records of `members` that a peer with the versions `known` lacks, or judges otherwise.
pub(super) fn news_among<'a>(
    members: impl Iterator<Item = &'a Member>,
    known: &[RecordVersion],
    now: Timestamp,
) -> Vec<Sighting> {
    let known: BTreeMap<&[u8], _> = known.iter().map(|it| (&it.node[..], it)).collect();
    let is_news = |member: &&Member| {
        known.get(&member.node().0[..]).is_none_or(|theirs| {
            let version = (theirs.incarnation, theirs.revision);
            version < member.version()
                || (version == member.version() && theirs.down == member.is_up())
        })
    };
    members.filter(is_news).map(|it| sighting(it, now)).collect()
}

pub(super) fn sighting(member: &Member, now: Timestamp) -> Sighting {
    Sighting {
        record: Some(member.verified.signed.clone()),
        down_for_ms: (!member.is_up()).then(|| millis(member.since.time_to(now))),
    }
}
