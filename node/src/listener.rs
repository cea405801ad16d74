//! Accepts HTTP/1.1 and HTTP/2 on one port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;

const BACKLOG: u32 = 4096;
/// After a failed accept, which usually means that no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// gRPC has no heartbeat of its own, so its quiet streams are kept alive by HTTP/2 pings.
const PING_EVERY: Duration = Duration::from_secs(30);
/// How long the last responses get to leave at shutdown.
const FLUSH: Duration = Duration::from_secs(2);

/// A port that is taken, so that a clash shows at once, and refuses connections until it is opened.
pub(crate) struct Port {
    socket: TcpSocket,
    setting: &'static str,
    address: SocketAddr,
}

impl Port {
    pub(crate) fn take(setting: &'static str, address: SocketAddr) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket))
        };
        let (address, socket) = bind().map_err(|error| unusable(setting, address, error))?;
        Ok(Self { socket, setting, address })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts to listen. The future serves `router` until `stop`.
    pub(crate) fn open(
        self,
        router: Router,
        stop: CancellationToken,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let listener = self
            .socket
            .listen(BACKLOG)
            .map_err(|error| unusable(self.setting, self.address, error))?;
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new());
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .max_concurrent_streams(1024);
        Ok(async move {
            let connections = GracefulShutdown::new();
            while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
                let Ok((socket, _)) = accepted else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let _ = socket.set_nodelay(true);
                let connection = http.serve_connection(
                    TokioIo::new(socket),
                    TowerToHyperService::new(router.clone()),
                );
                tokio::spawn(connections.watch(connection.into_owned()));
            }
            drop(listener);
            let _ = tokio::time::timeout(FLUSH, connections.shutdown()).await;
        })
    }
}

pub(crate) fn unusable(
    setting: &str,
    address: impl std::fmt::Display,
    error: std::io::Error,
) -> anyhow::Error {
    match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what listens there, or change {setting}")
        }
        _ => anyhow!("cannot listen on {address}: {error}; change {setting}"),
    }
}
