//! Resolves the names in addresses by the system's settings as they are at each dial.
//!
//! libp2p reads those once, and a box may get its name server long after the node has started.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use libp2p::core::transport::{Boxed, DialOpts, ListenerId, TransportError, TransportEvent};
use libp2p::{Multiaddr, Transport, dns};
use parking_lot::Mutex;

use super::sockets::ip_of;

pub(super) struct Resolving<C> {
    inner: Arc<Mutex<Boxed<C>>>,
    /// It is the one under a dial's resolver.
    is_resolved: bool,
}

impl<C> Resolving<C> {
    pub(super) fn new(inner: Boxed<C>) -> Self {
        Self { inner: Arc::new(inner.into()), is_resolved: false }
    }
}

impl<C: Send + 'static> Transport for Resolving<C> {
    type Output = C;
    type Error = io::Error;
    type ListenerUpgrade = BoxFuture<'static, io::Result<C>>;
    type Dial = Self::ListenerUpgrade;

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        if self.is_resolved || ip_of(&address).is_some() {
            return self.inner.lock().dial(address, options);
        }
        // With no name server, the hosts file may still have the name.
        let none =
            |_| (dns::ResolverConfig::from_name_servers(Vec::new()), dns::ResolverOpts::default());
        let (servers, settings) =
            hickory_resolver::system_conf::read_system_conf().unwrap_or_else(none);
        let resolved = Self { inner: self.inner.clone(), is_resolved: true };
        dns::tokio::Transport::custom(resolved, servers, settings).boxed().dial(address, options)
    }

    fn listen_on(
        &mut self,
        id: ListenerId,
        address: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        self.inner.lock().listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.lock().remove_listener(id)
    }

    fn poll(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut *self.inner.lock()).poll(context)
    }
}
