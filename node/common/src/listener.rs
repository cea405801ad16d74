//! Accepts HTTP/1.1 and HTTP/2 on one port, in the clear or over TLS.

mod http1;
mod socket;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::admission::count_refusal;
use arc_swap::ArcSwapOption;
use axum::Router;
use futures::{FutureExt, TryFutureExt};
use http::header::{CONNECTION, HeaderValue};
use hyper::server::conn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

pub use self::http1::Lasting;
use self::socket::Socket;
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

/// How long a connection that was accepted just before the port closed has to begin its request.
const FIRST_WORD: Duration = Duration::from_secs(1);

/// The steps by which a listener ends. Each includes those before it.
#[derive(Clone)]
pub struct Ending {
    /// Each answer closes its connection, so that a balancer has no idle one to lose a request on.
    pub leaving: CancellationToken,
    /// The port closes. Requests that have come are served to their end.
    pub closing: CancellationToken,
    /// The last responses get a moment to leave.
    pub stop: CancellationToken,
}

impl Ending {
    pub fn at(stop: &CancellationToken) -> Self {
        let closing = stop.child_token();
        Self { leaving: closing.child_token(), closing, stop: stop.clone() }
    }
}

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

    /// Starts to listen. The future serves `router` until the last connection of its `ending`.
    pub fn open(
        self,
        router: Router,
        certificate: Certificate,
        limits: Limits,
        proxies: TrustedProxies,
        ending: Ending,
    ) -> Result<impl Future<Output = ()> + use<>, ConfigError> {
        let listener = self
            .socket
            .listen(BACKLOG)
            .map_err(|error| unusable(self.setting, self.address, error))?;
        let mut http1 = conn::http1::Builder::new();
        http1
            .timer(TokioTimer::new())
            // This timer also runs between two requests. A new connection has one of its own.
            .header_read_timeout(limits.idle_timeout)
            .max_buf_size(BUFFER_BYTES);
        let mut http2 = conn::http2::Builder::new(TokioExecutor::new());
        http2.timer(TokioTimer::new()).keep_alive_interval(PING_EVERY).max_concurrent_streams(1024);
        let open = Connections::new(limits.max_connections as usize);
        let server =
            Arc::new(Server { http1, http2, router, certificate, limits, proxies, ending });
        Ok(async move {
            let Ending { closing, stop, .. } = &server.ending;
            let connections = TaskTracker::new();
            let take = |socket, source: SocketAddr| match open
                .admit(source.into(), server.proxies.covers(source.into()))
            {
                Some(permit) => {
                    _ = connections
                        .spawn(server.clone().serve(socket, source).map(|()| drop(permit)))
                }
                None => refuse(source, "max_connections"),
            };
            while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok((socket, source)) => take(socket, source),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                }
            }
            backlog(listener).into_iter().for_each(|(socket, source)| take(socket, source));
            connections.close();
            tokio::select! {
                () = connections.wait() => {}
                () = stop.cancelled().then(|()| tokio::time::sleep(FLUSH)) => {}
            }
        })
    }
}

/// Closes the port. The connections that the kernel has accepted may have sent a request, and would be reset.
fn backlog(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    let waiting =
        Vec::from_iter(std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize));
    drop(listener);
    let adopt = |(socket, source): (std::net::TcpStream, _)| {
        socket.set_nonblocking(true).and_then(|()| Ok((TcpStream::from_std(socket)?, source))).ok()
    };
    waiting.into_iter().filter_map(adopt).collect()
}

struct Server {
    http1: conn::http1::Builder,
    http2: conn::http2::Builder<TokioExecutor>,
    router: Router,
    certificate: Certificate,
    limits: Limits,
    proxies: TrustedProxies,
    ending: Ending,
}

impl Server {
    /// Also returns whether the client speaks HTTP/2.
    async fn greet(
        &self,
        socket: TcpStream,
        closing: impl Future<Output = ()>,
    ) -> Option<(Socket, bool)> {
        let transport = match self.certificate.load_full() {
            Some(tls) => Either::Left(Box::new(TlsAcceptor::from(tls).accept(socket).await.ok()?)),
            None => Either::Right(socket),
        };
        tokio::select! {
            biased;
            opened = Socket::open(transport) => opened.ok(),
            () = closing => None,
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, source: SocketAddr) {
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
                let (may_close, leaving) =
                    (request.version() < http::Version::HTTP_2, self.ending.leaving.clone());
                self.router.clone().oneshot(request).map_ok(move |mut response| {
                    if may_close && leaving.is_cancelled() {
                        response
                            .headers_mut()
                            .insert(CONNECTION, HeaderValue::from_static("close"));
                    }
                    response
                })
            });
        let closing = || async {
            self.ending.closing.cancelled().await;
            let _ = tokio::time::timeout(FIRST_WORD, has_spoken.cancelled()).await;
        };
        // A silent stream keeps this future, so whatever it does not need is boxed.
        let connection = async {
            let (socket, is_http2) = Box::pin(self.greet(socket, closing())).await?;
            if !is_http2 {
                return http1::serve(&self.http1, socket, service, closing).await.ok();
            }
            Box::pin(async {
                let mut connection =
                    pin!(self.http2.serve_connection(TokioIo::new(socket), service));
                tokio::select! {
                    biased;
                    served = &mut connection => return served.ok(),
                    () = closing() => connection.as_mut().graceful_shutdown(),
                }
                connection.await.ok()
            })
            .await
        };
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
