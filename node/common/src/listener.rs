//! Accepts HTTP/1.1 and HTTP/2 on one port, in the clear or over TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::admission::count_refusal;
use arc_swap::ArcSwapOption;
use axum::Router;
use futures::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustls::ServerConfig;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::settings::{ConfigError, Limits};
use crate::source::{Connections, TrustedProxies};

const BACKLOG: u32 = 4096;
/// What an HTTP/1 connection may buffer, and so the most that a request's head may take.
const BUFFER_BYTES: usize = 128 * 1024;
/// After a failed accept, which usually means that no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// gRPC has no heartbeat of its own, so its quiet streams are kept alive by HTTP/2 pings.
const PING_EVERY: Duration = Duration::from_secs(30);
/// How long the last responses get to leave at shutdown.
const FLUSH: Duration = Duration::from_secs(2);

/// Each new connection takes the certificate that is here now.
pub type Certificate = Arc<ArcSwapOption<ServerConfig>>;

/// A port that is taken, so that a clash shows at once, and refuses connections until it is opened.
pub struct Port {
    socket: TcpSocket,
    setting: &'static str,
    address: SocketAddr,
}

impl Port {
    pub fn take(setting: &'static str, address: SocketAddr) -> Result<Self, ConfigError> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket))
        };
        let (address, socket) = bind().map_err(|error| unusable(setting, address, error))?;
        Ok(Self { socket, setting, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts to listen. The future serves `router` until `stop`.
    pub fn open(
        self,
        router: Router,
        certificate: Certificate,
        limits: Limits,
        proxies: TrustedProxies,
        stop: CancellationToken,
    ) -> Result<impl Future<Output = ()> + use<>, ConfigError> {
        let listener = self
            .socket
            .listen(BACKLOG)
            .map_err(|error| unusable(self.setting, self.address, error))?;
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.header_timeout)
            .max_buf_size(BUFFER_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .max_concurrent_streams(1024);
        let open = Connections::new(limits.max_connections as usize);
        let server = Arc::new(Server { http, router, certificate, limits, proxies });
        Ok(async move {
            let connections = GracefulShutdown::new();
            while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
                let Ok((socket, source)) = accepted else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                match open.admit(source.into(), server.proxies.covers(source.into())) {
                    Some(permit) => {
                        let connection =
                            server.clone().serve(socket, source, connections.watcher());
                        tokio::spawn(connection.map(|()| drop(permit)));
                    }
                    None => refuse(source, "max_connections"),
                }
            }
            drop(listener);
            let _ = tokio::time::timeout(FLUSH, connections.shutdown()).await;
        })
    }
}

struct Server {
    http: auto::Builder<TokioExecutor>,
    router: Router,
    certificate: Certificate,
    limits: Limits,
    proxies: TrustedProxies,
}

impl Server {
    async fn serve(self: Arc<Self>, socket: TcpStream, source: SocketAddr, shutdown: Watcher) {
        let _ = socket.set_nodelay(true);
        // A client that stops reading would keep its answer in memory.
        #[cfg(target_os = "linux")]
        let _ =
            socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(self.limits.body_timeout));
        let has_spoken = CancellationToken::new();
        let service =
            hyper::service::service_fn(|mut request: http::Request<hyper::body::Incoming>| {
                has_spoken.cancel();
                let client = self.proxies.client(source.into(), request.headers());
                request.extensions_mut().insert(client);
                self.router.clone().oneshot(request)
            });
        let connection = async {
            let socket = match self.certificate.load_full() {
                Some(tls) => {
                    Either::Left(Box::new(TlsAcceptor::from(tls).accept(socket).await.ok()?))
                }
                None => Either::Right(socket),
            };
            shutdown.watch(self.http.serve_connection(TokioIo::new(socket), service)).await.ok()
        };
        // hyper's own timer covers neither the TLS handshake, nor the choice of protocol, nor HTTP/2.
        let deadline = tokio::time::Instant::now() + self.limits.header_timeout;
        tokio::select! {
            Err(_) = tokio::time::timeout_at(deadline, has_spoken.cancelled()) => {}
            _ = connection => {}
        }
        // Either timer may be the first to ring.
        if !has_spoken.is_cancelled() && tokio::time::Instant::now() >= deadline {
            refuse(source, "header_timeout");
        }
    }
}

/// There is no request to answer yet, so only the log and the metrics can name the limit.
fn refuse(source: SocketAddr, limit: &'static str) {
    count_refusal(limit);
    tracing::debug!(%source, "closed a connection because of limits.{limit}");
}

pub fn unusable(
    setting: &str,
    address: impl std::fmt::Display,
    error: std::io::Error,
) -> ConfigError {
    ConfigError(match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            format!("{address} is already in use; stop what listens there, or change {setting}")
        }
        _ => format!("cannot listen on {address}: {error}; change {setting}"),
    })
}
