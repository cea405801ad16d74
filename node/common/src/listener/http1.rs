//! HTTP/1 connections.
//!
//! hyper keeps 16 KiB or more of buffers for each, and cannot be told to free them. An event stream
//! may be silent for hours, so hyper writes only its head. The body is written here, and the
//! connection then goes to hyper again.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use axum::body::Body;
use axum::response::Response;
use bytes::{Buf, Bytes};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use http::header::{CONNECTION, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::socket::Socket;

/// Frames that are ready together share a write, up to about this size.
const GATHER_BYTES: usize = 16 * 1024;

/// In the extensions of a response: its body is a stream of data that may last for long. All of its
/// request must have been read, or the rest would be taken for the next one.
#[derive(Clone, Copy)]
pub struct Lasting;

/// A [`Lasting`] response whose head has been sent.
struct Begun {
    body: Body,
    is_last: bool,
}

/// Once `closing` has returned, the request that is under way is the last.
pub(super) async fn serve<F: Future<Output = ()>>(
    builder: &Builder,
    mut socket: Socket,
    service: impl Service<Request<Incoming>, Response = Response, Error = Infallible>,
    closing: impl Fn() -> F,
) -> io::Result<()> {
    while let Some(Begun { body, is_last }) =
        Box::pin(until_lasting(builder, &mut socket, &service, closing())).await
    {
        write_chunked(&mut socket, body).await?;
        if is_last {
            return socket.shutdown().await;
        }
    }
    Ok(())
}

/// Has hyper serve requests until one has a [`Lasting`] response, or the connection ends.
async fn until_lasting(
    builder: &Builder,
    socket: &mut Socket,
    service: &impl Service<Request<Incoming>, Response = Response, Error = Infallible>,
    closing: impl Future<Output = ()>,
) -> Option<Begun> {
    let (begun, is_flushed) = (&Mutex::new(None), &socket.is_flushed.clone());
    let service = service_fn(|request: Request<Incoming>| {
        // After a request whose length is in doubt, only hyper knows that the connection must close.
        let may_take = request.version() == Version::HTTP_11
            && request.method() != Method::HEAD
            && !request.headers().contains_key(TRANSFER_ENCODING);
        let is_last = says_close(request.headers());
        service.call(request).map_ok(move |mut response| {
            if may_take && response.extensions().get::<Lasting>().is_some() {
                let nothing = Body::from_stream(stream::pending::<io::Result<Bytes>>());
                let body = std::mem::replace(response.body_mut(), nothing);
                let is_last = is_last || says_close(response.headers());
                *begun.lock() = Some(Begun { body, is_last });
                is_flushed.store(false, Relaxed);
            }
            response
        })
    });
    let mut connection = builder.serve_connection(TokioIo::new(&mut *socket), service);
    let mut closing = pin!(closing.fuse());
    let begun = std::future::poll_fn(|context| {
        if connection.poll_unpin(context).is_ready() {
            return Poll::Ready(None);
        } else if closing.poll_unpin(context).is_ready() {
            Pin::new(&mut connection).graceful_shutdown();
            context.waker().wake_by_ref();
        }
        // hyper flushes the socket only once its own buffer is empty.
        let sent = begun.lock().take_if(|_| is_flushed.load(Relaxed));
        sent.map_or(Poll::Pending, |it| Poll::Ready(Some(it)))
    })
    .await?;
    let next_request = connection.into_parts().read_buf;
    socket.put_back(&next_request);
    Some(begun)
}

fn says_close(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(CONNECTION).iter();
    let mut options = lists.flat_map(|it| it.as_bytes().split(|byte| *byte == b','));
    options.any(|it| it.trim_ascii().eq_ignore_ascii_case(b"close"))
}

async fn write_chunked(socket: &mut Socket, body: Body) -> io::Result<()> {
    // A chunk of no bytes would end the body.
    let has_bytes = |frame: &Bytes| std::future::ready(!frame.is_empty());
    let mut frames = body.into_data_stream().map_err(io::Error::other).try_filter(has_bytes).fuse();
    loop {
        let first = tokio::select! {
            biased;
            frame = frames.try_next() => frame?,
            () = socket.closed() => return Err(io::ErrorKind::ConnectionAborted.into()),
        };
        let Some(mut last) = first else { break };
        // The last may be large, and is not copied.
        let mut before = Vec::new();
        while before.len() + last.len() < GATHER_BYTES
            && let Some(Some(next)) = frames.next().now_or_never()
        {
            before.extend_from_slice(&std::mem::replace(&mut last, next?));
        }
        let size = format!("{:x}\r\n", before.len() + last.len());
        let mut chunk = size.as_bytes().chain(&*before).chain(last).chain(&b"\r\n"[..]);
        socket.write_all_buf(&mut chunk).await?;
        socket.flush().await?;
    }
    socket.write_all(b"0\r\n\r\n").await?;
    socket.flush().await
}
