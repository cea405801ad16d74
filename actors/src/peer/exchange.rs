//! Both sides of a [reconciliation](crate::membership::reconcile).

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{ReconcileReply, ReconcileRequest, RecordVersion, Sighting};

use super::actor::in_time;
use super::{PeerResult, Peers, Session};
use crate::clock;
use crate::membership::reconcile::{News, Occasion};
use crate::membership::signatures::{Credentials, Untrusted};
use crate::membership::{Gossip, Heard, Membership};

impl Peers {
    /// The asking side. With no `occasion` either node may be invited, so it is about core nodes only.
    pub(super) async fn reconcile(
        &self,
        node: NodeId,
        session: &dyn Session,
        occasion: Option<Occasion>,
    ) -> PeerResult<()> {
        let ask = async |in_full| {
            let summary = match occasion {
                Some(_) => self.0.directory.membership().summary(node, in_full),
                None => self.0.directory.membership().summary_of_cores(node),
            };
            let request = ReconcileRequest { record: Some(self.0.identity.signed()), ..summary };
            let asked = time_of_day_ms();
            let reply = in_time(session.reconcile(request)).await?;
            self.note_clock(node, asked, &reply);
            Ok(reply)
        };
        let mut reply = ask(false).await?;
        if reply.differs {
            reply = ask(true).await?;
        }
        self.merge(
            News::of(reply, &self.0.identity.signatures),
            occasion.unwrap_or(Occasion::Meeting),
        );
        if occasion == Some(Occasion::Returning) {
            self.0.directory.update(Membership::drop_suspicions);
        }
        Ok(())
    }

    /// The answering side.
    pub fn answer_reconcile(
        &self,
        asker: &Credentials,
        mut request: ReconcileRequest,
    ) -> Result<ReconcileReply, Untrusted> {
        self.meet(asker, &mut request)?;
        // A core node's refutation goes to every invited node, so none of them may call for one.
        if asker.invited.is_none() || self.is_invited() {
            request.known.iter().for_each(|it| self.refute(it));
        }
        let is_among_cores = asker.invited.is_none() && !self.is_invited();
        let reply = if is_among_cores { Membership::reply } else { Membership::reply_of_cores };
        let mut reply = reply(&self.0.directory.membership(), asker.node, &request, clock::now());
        self.add_own_record(&mut reply);
        Ok(reply)
    }

    /// Takes in the record that a `request` comes with.
    pub(super) fn meet(
        &self,
        asker: &Credentials,
        request: &mut ReconcileRequest,
    ) -> Result<(), Untrusted> {
        let verified =
            self.0.identity.signatures.verify_record(request.record.take().unwrap_or_default())?;
        if verified.node != asker.node {
            return Err(Untrusted::OtherNode);
        }
        let records = vec![Heard { verified, down_for: None }];
        self.merge(News { records, ..News::default() }, Occasion::Meeting);
        Ok(())
    }

    pub(super) fn refute(&self, doubted: &RecordVersion) {
        self.0.identity.refute(doubted).into_iter().for_each(|it| self.0.network.gossip(it));
    }

    pub(super) fn add_own_record(&self, reply: &mut ReconcileReply) {
        reply.records.push(Sighting { record: Some(self.0.identity.signed()), down_for_ms: None });
        reply.time_ms = time_of_day_ms();
    }

    /// `asked` is the time of day at which the request left.
    pub(super) fn note_clock(&self, node: NodeId, asked: i64, reply: &ReconcileReply) {
        let offset = reply.time_ms.saturating_sub(asked.midpoint(time_of_day_ms()));
        self.0.clock_offsets.lock().insert(node, offset);
    }

    pub(super) fn merge(&self, news: News, occasion: Occasion) {
        let directory = &self.0.directory;
        self.keep_in_touch();
        news.revocations.into_iter().for_each(|(node, proof)| self.spread_revocation(node, proof));
        let (grants, learned) = directory.update(|membership, now| {
            let grants =
                Vec::from_iter(news.grants.into_iter().filter(|it| membership.grant(it.clone())));
            let mut learned = Vec::new();
            for heard in news.records {
                let node = heard.verified.node;
                // One invited node could hide from another that its grant has been withdrawn.
                let is_hearsay = membership.is_invited()
                    && !heard.verified.is_core
                    && occasion != Occasion::Told;
                let is_needed = !is_hearsay && membership.needs(&heard.verified);
                if is_needed || membership.get(node).is_some() || directory.is_calling(node) {
                    learned.push((node, membership.merge(heard, occasion, now)));
                }
                if is_hearsay && membership.is_informed() {
                    membership.judge(node, now);
                }
            }
            (grants, learned)
        });
        grants.into_iter().for_each(|it| self.tell_the_mesh(Gossip::Grant(it.signed)));
        for (node, (learned, gossip)) in learned {
            self.act_on(node, learned);
            gossip.into_iter().for_each(|gossip| self.tell_the_mesh(gossip));
        }
    }
}

pub(super) fn time_of_day_ms() -> i64 {
    clock::time_of_day(clock::now()).as_millisecond()
}
