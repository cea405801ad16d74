//! Both sides of a watch, by which an invited node gives a core node its record, and is told the
//! news that [concerns it](crate::membership::audience).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Bulletin, ReconcileRequest, RecordVersion};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use prost::Message;
use tokio::time::{sleep, timeout};

use super::actor::in_time;
use super::exchange::time_of_day_ms;
use super::signals::Signal;
use super::{Directory, PeerError, PeerResult, Peers, Session};
use crate::backoff::Backoff;
use crate::membership::audience::Audience;
use crate::membership::reconcile::{News, Occasion};
use crate::membership::signatures::Credentials;
use crate::{clock, entropy};

/// A new watch drops the subjects that the node no longer needs, and compares the clocks again.
const RENEW: Backoff = Backoff::from_millis(600_000, 600_000);
/// For the last record to reach the informants.
const GOODBYE: Duration = Duration::from_millis(500);

/// Ends a watch, unless a later one has taken its place.
struct Seat {
    directory: Arc<Directory>,
    watcher: NodeId,
    waker: Arc<Signal>,
}

impl Seat {
    fn is_in(&self, audience: &Audience<Arc<Signal>>) -> bool {
        audience.waker(self.watcher).is_some_and(|it| Arc::ptr_eq(it, &self.waker))
    }

    fn next(&self) -> Option<Bulletin> {
        let membership = self.directory.membership();
        let mut audience = self.directory.audience.lock();
        self.is_in(&audience).then(|| audience.next(&membership, self.watcher, clock::now()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut audience = self.directory.audience.lock();
        if self.is_in(&audience) {
            audience.leave(self.watcher);
        }
    }
}

impl Peers {
    /// The invited node's side. It returns only when the session has failed.
    pub(super) async fn watch(
        &self,
        core: NodeId,
        session: &dyn Session,
        opened: impl FnOnce(),
    ) -> PeerResult<()> {
        let directory = &self.0.directory;
        let mut opened = Some(opened);
        loop {
            let mut own_changes = self.0.identity.changes();
            let mut changes = directory.changes_of_cores();
            let mut sought = directory.sought();
            let asked = time_of_day_ms();
            let begin = async {
                let mut bulletins = session.watch(self.watch_request(core, &sought)).await?;
                Ok((next(&mut bulletins).await?, bulletins))
            };
            let (first, mut bulletins) = in_time(begin).await?;
            first.news.iter().for_each(|news| self.note_clock(core, asked, news));
            self.take_bulletin(core, first, true);
            opened.take().into_iter().for_each(|opened| opened());
            let mut renewal = std::pin::pin!(sleep(RENEW.delay(0, entropy::draw())));
            loop {
                // One that has been found, and is forgotten again, must be asked for again.
                let asked_for = std::mem::replace(&mut sought, directory.sought());
                if !sought.is_subset(&asked_for) || !directory.membership().is_informant(core) {
                    break;
                }
                tokio::select! {
                    biased;
                    () = own_changes.changed() => break,
                    bulletin = next(&mut bulletins) => self.take_bulletin(core, bulletin?, false),
                    () = changes.changed() => {}
                    () = &mut renewal => break,
                }
            }
        }
    }

    fn watch_request(&self, core: NodeId, sought: &BTreeSet<NodeId>) -> ReconcileRequest {
        let mut request = self.0.directory.membership().summary(core, true);
        let unknown = |node: &NodeId| RecordVersion {
            node: node.0.to_vec().into(),
            ..RecordVersion::default()
        };
        request.known.extend(sought.iter().map(unknown));
        ReconcileRequest { record: Some(self.0.identity.signed()), ..request }
    }

    fn take_bulletin(&self, core: NodeId, mut bulletin: Bulletin, is_first: bool) {
        let directory = &self.0.directory;
        metrics::counter!("a2a_mesh_gossip_bytes_total", "direction" => "received")
            .increment(bulletin.encoded_len() as u64);
        let news = News::of(bulletin.news.take().unwrap_or_default(), &self.0.identity.signatures);
        self.merge(news, Occasion::Told);
        let density = directory.membership().density();
        directory.update(|membership, now| membership.believe(core, &bulletin, is_first, now));
        if is_first || density != directory.membership().density() {
            directory.announce_change();
        }
        bulletin.doubted.iter().for_each(|it| self.refute(it));
    }

    /// Has an invited node tell its informants that it is leaving. A core node gossips that.
    pub async fn say_goodbye(&self) {
        let directory = &self.0.directory;
        let informants = Vec::from_iter(directory.membership().informants());
        if !informants.is_empty() && self.0.identity.leave().is_some() {
            let tell =
                async |core| self.reconcile(core, &*directory.session(core).await?, None).await;
            let _ = timeout(GOODBYE, join_all(informants.into_iter().map(tell))).await;
        }
    }

    /// The core node's side.
    pub fn answer_watch(
        &self,
        asker: &Credentials,
        mut request: ReconcileRequest,
    ) -> PeerResult<BoxStream<'static, Bulletin>> {
        let Some(invited) = asker.invited.as_ref().filter(|_| !self.is_invited()) else {
            return Err(PeerError::Refused(
                "only an invited node watches, and only a core node".into(),
            ));
        };
        self.meet(asker, &mut request).map_err(|why| PeerError::Refused(why.to_string()))?;
        let directory = self.0.directory.clone();
        let seat = Seat { directory, watcher: asker.node, waker: Arc::default() };
        let mut changes = seat.waker.changes();
        let mut own_changes = self.0.identity.changes();
        let mut first = {
            let membership = self.0.directory.membership();
            let mut audience = self.0.directory.audience.lock();
            audience.leave(asker.node).inspect(|earlier| earlier.raise());
            audience.join(
                &membership,
                (asker.node, &invited.name),
                &request,
                seat.waker.clone(),
                clock::now(),
            )
        };
        self.add_own_record(first.news.get_or_insert_default());
        let peers = self.clone();
        Ok(Box::pin(async_stream::stream! {
            yield first;
            loop {
                let is_own = tokio::select! {
                    biased;
                    () = own_changes.changed() => true,
                    () = changes.changed() => false,
                };
                let Some(mut bulletin) = seat.next() else { return };
                if is_own {
                    peers.add_own_record(bulletin.news.get_or_insert_default());
                }
                yield bulletin;
            }
        }))
    }
}

async fn next(bulletins: &mut BoxStream<'static, PeerResult<Bulletin>>) -> PeerResult<Bulletin> {
    bulletins
        .next()
        .await
        .unwrap_or_else(|| Err(PeerError::Unavailable("the watch has ended".into())))
}
