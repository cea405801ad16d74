//! Both ends of a session. Every request and reply crosses the connection as the bytes of
//! `mesh.proto`; HTTP/2 and gRPC around them are left out.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::membership::{Gossip, Heard};
use a2a_mesh_actors::peer::{Batch, Network, News, PeerError, PeerResult, Session};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{
    CallReply, CallRequest, CardReply, CardRequest, Events, Handover, HoldsReply, HoldsRequest,
    IsAheadReply, IsAheadRequest, OfferReply, OfferRequest, ReconcileReply, ReconcileRequest,
    Sighting, StartRequest,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::World;
use super::gossip::verify;
use super::kernel::{self, Mailbox};
use super::node::Node;
use super::wire::End;

type Replies<T> = BoxStream<'static, PeerResult<T>>;

pub(super) struct Dialer {
    pub(super) world: Arc<World>,
    pub(super) host: usize,
}

#[async_trait]
impl Network for Dialer {
    async fn connect(&self, peer: NodeId) -> PeerResult<Arc<dyn Session>> {
        let node = self.world.node(self.host).ok_or_else(broken)?;
        let end = node.connection(peer).await.ok_or_else(broken)?;
        let _in_use = end.sessions.clone();
        let served = end.round_trip(|_, far| far.closed.child_token()).await.ok_or_else(broken)?;
        Ok(Arc::new(PeerSession {
            world: self.world.clone(),
            host: self.host,
            calls: Calls { end, served },
            _in_use,
        }))
    }

    fn gossip(&self, gossip: Gossip) {
        self.world.node(self.host).inspect(|node| node.publish(gossip));
    }
}

struct PeerSession {
    world: Arc<World>,
    host: usize,
    calls: Calls,
    _in_use: Arc<()>,
}

/// Calls that the peer serves until this is dropped.
struct Calls {
    end: Arc<End>,
    /// Only the peer's process touches it.
    served: CancellationToken,
}

impl Drop for Calls {
    fn drop(&mut self) {
        let served = self.served.clone();
        self.end.send(move |_, _| served.cancel());
    }
}

impl PeerSession {
    async fn unary<Q, R, F>(
        &self,
        request: Q,
        serve: impl FnOnce(Arc<Node>, Arc<End>, Q) -> F + Send + 'static,
    ) -> PeerResult<R>
    where
        Q: Message + Default,
        R: Message + Default,
        F: Future<Output = PeerResult<R>> + Send,
    {
        let (Calls { end, served }, mut mailbox) = (&self.calls, Mailbox::new());
        let (request, reply, served) = (encode(&request), mailbox.sender.clone(), served.clone());
        end.send(move |node, far| {
            let (node, far) = (node.clone(), far.clone());
            tokio::spawn(served.run_until_cancelled_owned(async move {
                let answer =
                    async { Ok(encode(&serve(node, far.clone(), decode(request)?).await?)) };
                let answer: PeerResult<Bytes> = answer.await;
                far.send(move |_, _| _ = reply.send(answer));
            }));
        });
        decode(end.receive(&mut mailbox).await.ok_or_else(broken)??)
    }

    async fn streaming<Q, R, F>(
        &self,
        request: Q,
        serve: impl FnOnce(Arc<Node>, NodeId, Q) -> F + Send + 'static,
    ) -> PeerResult<Replies<R>>
    where
        Q: Message + Default,
        R: Message + Default + 'static,
        F: Future<Output = PeerResult<Replies<R>>> + Send,
    {
        let call = Calls { end: self.calls.end.clone(), served: self.calls.served.child_token() };
        let mut mailbox = Mailbox::<Option<PeerResult<Bytes>>>::new();
        let (request, reply, served) =
            (encode(&request), mailbox.sender.clone(), call.served.clone());
        call.end.send(move |node, far| {
            let (node, far) = (node.clone(), far.clone());
            tokio::spawn(served.run_until_cancelled_owned(async move {
                let answer = |letter| {
                    let reply = reply.clone();
                    far.send(move |_, _| _ = reply.send(letter));
                };
                let mut replies =
                    match async { serve(node, far.peer, decode(request)?).await }.await {
                        Ok(replies) => replies,
                        Err(error) => return answer(Some(Err(error))),
                    };
                // It stands for the headers of the response.
                answer(Some(Ok(Bytes::new())));
                while let Some(next) = replies.next().await {
                    answer(Some(next.map(|it| encode(&it))));
                }
                answer(None);
            }));
        });
        call.end.receive(&mut mailbox).await.flatten().ok_or_else(broken)??;
        let next = |(call, mut mailbox): (Calls, _)| async move {
            let letter =
                call.end.receive(&mut mailbox).await.unwrap_or_else(|| Some(Err(broken())));
            Some((letter?.and_then(decode), (call, mailbox)))
        };
        Ok(stream::unfold((call, mailbox), next).boxed())
    }
}

#[async_trait]
impl Session for PeerSession {
    async fn offer(&self, handover: Handover) -> PeerResult<OfferReply> {
        self.unary(OfferRequest { handover: Some(handover) }, |node, far, request| async move {
            Ok(node.service.offer(far.peer, &request.handover.unwrap_or_default()))
        })
        .await
    }

    async fn start(&self, request: StartRequest) -> PeerResult<Replies<Batch>> {
        let serve = |node: Arc<Node>, home, request| async move {
            let encode = |Batch { events, latest, remaining }| Events {
                events: events.iter().map(Into::into).collect(),
                latest,
                remaining_ms: remaining.as_millis() as u64,
            };
            Ok(node.service.start_turn(home, request).await?.map_ok(encode).boxed())
        };
        let decode = |batch: PeerResult<Events>| {
            let Events { events, latest, remaining_ms } = batch?;
            let events = events.iter().map(Event::try_from).collect::<Result<_, _>>();
            let events = events.map_err(|error| PeerError::Lost(error.message))?;
            Ok(Batch { events, latest, remaining: Duration::from_millis(remaining_ms) })
        };
        Ok(self.streaming(request, serve).await?.map(decode).boxed())
    }

    async fn is_ahead(&self, task: &str, cursor: u64) -> PeerResult<bool> {
        let request = IsAheadRequest { task_id: task.into(), cursor };
        let reply =
            self.unary(request, |node, far, IsAheadRequest { task_id, cursor }| async move {
                let ahead = node.service.is_ahead(far.peer, &task_id.as_str().into(), cursor).await;
                Ok(IsAheadReply { ahead: ahead.map_err(unavailable)? })
            });
        Ok(reply.await?.ahead)
    }

    async fn holds(&self, request: HoldsRequest) -> PeerResult<HoldsReply> {
        self.unary(request, |node, _, request| async move {
            node.service.holds(request).await.map_err(unavailable)
        })
        .await
    }

    async fn call(&self, request: CallRequest) -> PeerResult<Replies<CallReply>> {
        self.streaming(request, |node, _, request| async move {
            Ok(node.service.serve_call(request).await.map(Ok).boxed())
        })
        .await
    }

    async fn reconcile(&self, summary: ReconcileRequest) -> PeerResult<News> {
        let record = self.world.node(self.host).map(|node| node.signed_record());
        let request = ReconcileRequest { record, ..summary };
        self.calls.end.count_upkeep(request.encoded_len());
        let reply = self.unary(request, |node, far, mut summary: ReconcileRequest| async move {
            let verified = summary.record.take().and_then(verify).ok_or_else(broken)?;
            node.peers.meet(Heard { verified, down_for: None });
            summary.known.iter().for_each(|doubted| node.refute(doubted));
            let news = node.directory().news_for(far.peer, &summary);
            let (differs, mut records) = (news.is_none(), news.unwrap_or_default());
            records.push(Sighting { record: Some(node.signed_record()), down_for_ms: None });
            let time_ms = kernel::wall_clock().as_millisecond();
            let reply = ReconcileReply { records, time_ms, differs, ..Default::default() };
            far.count_upkeep(reply.encoded_len());
            Ok(reply)
        });
        let hear = |Sighting { record, down_for_ms }| {
            let down_for = down_for_ms.map(Duration::from_millis);
            Some(Heard { verified: verify(record?)?, down_for })
        };
        let ReconcileReply { records, differs, .. } = reply.await?;
        Ok(News {
            records: records.into_iter().filter_map(hear).collect(),
            differs,
            ..News::default()
        })
    }

    async fn metrics(&self) -> PeerResult<String> {
        Err(unavailable("a simulated node has no metrics"))
    }

    async fn card(&self, digest: &[u8]) -> PeerResult<Vec<u8>> {
        let request = CardRequest { digest: digest.to_vec().into() };
        let reply = self.unary(request, |node, _, request| async move {
            let card = node.service.card_by_digest(&request.digest);
            Ok(CardReply { card: card.ok_or_else(|| unavailable("no such card"))?.into() })
        });
        Ok(reply.await?.card.into())
    }

    async fn closed(&self) {
        self.calls.end.closed.cancelled().await;
    }
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn decode<T: Message + Default>(bytes: Bytes) -> PeerResult<T> {
    T::decode(bytes).map_err(unavailable)
}

fn unavailable(why: impl ToString) -> PeerError {
    PeerError::Unavailable(why.to_string())
}

fn broken() -> PeerError {
    unavailable("cannot reach the node")
}
