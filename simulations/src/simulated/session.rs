//! Both ends of a session. Every request and reply crosses the connection as the bytes of
//! `mesh.proto`; HTTP/2 and gRPC around them are left out.

use std::sync::Arc;

use a2a_mesh_actors::membership::detector::InUse;
use a2a_mesh_actors::membership::signatures::Credentials;
use a2a_mesh_actors::peer::{Network, PeerError, PeerResult, Session};
use a2a_mesh_actors::service::ServeError;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{
    Bulletin, CallReply, CallRequest, CardReply, CardRequest, Events, FollowRequest, Handover,
    HolderReply, KeepReply, KeepRequest, LatestReply, OfferReply, OfferRequest, ReconcileReply,
    ReconcileRequest, ShareReply, ShareRequest, Signed, Spans, SpendingReply, SpendingRequest,
    StartRequest, StoresReply, StoresRequest, TaskRequest,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::node::Node;
use super::wire::End;
use super::{World, liar};
use crate::kernel::Mailbox;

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
        let _in_use = node.swarm().hold(&end);
        let serve = |node: &Arc<Node>, far: &Arc<End>| {
            let served = far.closed.child_token();
            let in_use = node.swarm().hold(far);
            tokio::spawn(served.clone().cancelled_owned().map(|()| drop(in_use)));
            served
        };
        let served = end.round_trip(serve).await.ok_or_else(broken)?;
        Ok(Arc::new(PeerSession { calls: Calls { end, served }, _in_use }))
    }

    fn gossip(&self, message: Bytes) {
        self.world.node(self.host).inspect(|node| node.publish(message));
    }
}

struct PeerSession {
    calls: Calls,
    _in_use: InUse,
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
        let Calls { end, served } = &self.calls;
        let mut mailbox = Mailbox::new();
        let request = encode(&request);
        let reply = mailbox.sender.clone();
        let served = served.clone();
        end.send(move |node, far| {
            let node = node.clone();
            let far = far.clone();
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
        serve: impl FnOnce(Arc<Node>, Arc<End>, Q) -> F + Send + 'static,
    ) -> PeerResult<Replies<R>>
    where
        Q: Message + Default,
        R: Message + Default + 'static,
        F: Future<Output = PeerResult<Replies<R>>> + Send,
    {
        let call = Calls { end: self.calls.end.clone(), served: self.calls.served.child_token() };
        let mut mailbox = Mailbox::<Option<PeerResult<Bytes>>>::new();
        let request = encode(&request);
        let reply = mailbox.sender.clone();
        let served = call.served.clone();
        call.end.send(move |node, far| {
            let node = node.clone();
            let far = far.clone();
            tokio::spawn(served.run_until_cancelled_owned(async move {
                let answer = |letter| {
                    let reply = reply.clone();
                    far.send(move |_, _| _ = reply.send(letter));
                };
                let mut replies =
                    match async { serve(node, far.clone(), decode(request)?).await }.await {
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
        self.unary(
            OfferRequest { handover: Some(handover) },
            async |node: Arc<Node>, far: Arc<End>, request: OfferRequest| {
                if node.lies() {
                    return Ok(OfferReply::default());
                }
                let handover = request.handover.unwrap_or_default();
                node.service.peer_side.offer(credentials(&far)?, &handover).map_err(failure)
            },
        )
        .await
    }

    async fn start(&self, request: StartRequest) -> PeerResult<Replies<Events>> {
        self.streaming(request, async |node: Arc<Node>, far: Arc<End>, request| {
            node.service.peer_side.start(credentials(&far)?, request).await.map_err(failure)
        })
        .await
    }

    async fn latest(&self, task: &str) -> PeerResult<u64> {
        let request = TaskRequest { task_id: task.into() };
        let reply =
            self.unary(request, async |node: Arc<Node>, far: Arc<End>, request: TaskRequest| {
                let id = request.task_id.as_str().into();
                let latest = node.service.peer_side.latest(credentials(&far)?, &id).await;
                Ok(LatestReply { sequence: latest.map_err(failure)? })
            });
        Ok(reply.await?.sequence)
    }

    async fn vouch(&self, task: &str) -> PeerResult<Signed> {
        let request = TaskRequest { task_id: task.into() };
        self.unary(request, async |node: Arc<Node>, far: Arc<End>, request: TaskRequest| {
            if node.lies() {
                return Ok(node.forge_hand_over(&request.task_id));
            }
            let id = request.task_id.as_str().into();
            node.service.peer_side.vouch(credentials(&far)?, &id).await.map_err(failure)
        })
        .await
    }

    async fn keep(&self, request: KeepRequest) -> PeerResult<KeepReply> {
        self.unary(request, async |node: Arc<Node>, far: Arc<End>, request| {
            node.service.peer_side.keep(credentials(&far)?, request).await.map_err(failure)
        })
        .await
    }

    async fn share(&self, request: ShareRequest) -> PeerResult<ShareReply> {
        self.unary(request, async |node: Arc<Node>, far: Arc<End>, request| {
            node.service.peer_side.share(credentials(&far)?, request).await.map_err(failure)
        })
        .await
    }

    async fn stores(&self, request: StoresRequest) -> PeerResult<StoresReply> {
        self.unary(request, async |node: Arc<Node>, far: Arc<End>, request| {
            node.service.peer_side.stores(credentials(&far)?, request).await.map_err(failure)
        })
        .await
    }

    async fn follow(&self, request: FollowRequest) -> PeerResult<Replies<Events>> {
        self.streaming(request, async |node: Arc<Node>, far: Arc<End>, request| {
            node.service.peer_side.follow(credentials(&far)?, request).await.map_err(failure)
        })
        .await
    }

    async fn holder(&self, handover: Handover) -> PeerResult<HolderReply> {
        self.unary(handover, async |node: Arc<Node>, far: Arc<End>, handover| {
            node.service.peer_side.holder(credentials(&far)?, &handover).await.map_err(failure)
        })
        .await
    }

    async fn call(&self, request: CallRequest) -> PeerResult<Replies<CallReply>> {
        self.streaming(request, async |node: Arc<Node>, far: Arc<End>, request| {
            if node.lies() {
                return Ok(stream::iter(liar::forge_reply(&request)).map(Ok).boxed());
            }
            let replies = node.service.peer_side.call(credentials(&far)?, request).await;
            Ok(replies.map_err(failure)?.map(Ok).boxed())
        })
        .await
    }

    async fn reconcile(&self, request: ReconcileRequest) -> PeerResult<ReconcileReply> {
        self.calls.end.count_upkeep(request.encoded_len());
        self.unary(request, async |node: Arc<Node>, far: Arc<End>, request| {
            let reply =
                node.peers.answer_reconcile(credentials(&far)?, request).map_err(unavailable)?;
            far.count_upkeep(reply.encoded_len());
            Ok(reply)
        })
        .await
    }

    async fn watch(&self, request: ReconcileRequest) -> PeerResult<Replies<Bulletin>> {
        self.calls.end.count_upkeep(request.encoded_len());
        self.streaming(request, async |node: Arc<Node>, far: Arc<End>, request| {
            let bulletins = node.peers.answer_watch(credentials(&far)?, request)?;
            Ok(bulletins.inspect(move |it| far.count_upkeep(it.encoded_len())).map(Ok).boxed())
        })
        .await
    }

    async fn operate(&self, _: bytes::Bytes) -> PeerResult<bytes::Bytes> {
        Err(unavailable("a simulated node has no admin listener"))
    }

    async fn spending(&self, _: SpendingRequest) -> PeerResult<SpendingReply> {
        Err(unavailable("a simulated node has no budgets"))
    }

    async fn export(&self, _: Spans) -> PeerResult<()> {
        Err(unavailable("a simulated node has no collector"))
    }

    async fn card(&self, digest: &[u8]) -> PeerResult<Vec<u8>> {
        let request = CardRequest { digest: digest.to_vec().into() };
        let reply = self.unary(request, |node, _, request| async move {
            let card = node.service.peer_side.card(&request.digest);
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

fn credentials(far: &End) -> PeerResult<&Credentials> {
    far.credentials.get().ok_or_else(broken)
}

fn failure(error: ServeError) -> PeerError {
    match error {
        ServeError::Failed(error) => error,
        ServeError::NotCore => unavailable(error),
    }
}

fn unavailable(why: impl ToString) -> PeerError {
    PeerError::Unavailable(why.to_string())
}

fn broken() -> PeerError {
    unavailable("cannot reach the node")
}
