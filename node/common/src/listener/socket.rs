//! A connection's bytes, in a form that can pass from hyper to the listener and back.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

pub(super) type Transport = Either<Box<TlsStream<TcpStream>>, TcpStream>;

pub(super) struct Socket {
    inner: Transport,
    /// What has been taken from `inner`, and is to be read again.
    unread: Vec<u8>,
    /// Set by each flush.
    pub(super) is_flushed: Arc<AtomicBool>,
}

impl Socket {
    /// Waits for the client's first bytes. Also returns whether they begin HTTP/2.
    pub(super) async fn open(mut inner: Transport) -> io::Result<(Self, bool)> {
        let mut first = [0; 4];
        inner.read_exact(&mut first).await?;
        Ok((Self { inner, unread: first.into(), is_flushed: Arc::default() }, &first == b"PRI "))
    }

    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat();
    }

    /// Returns when the client has hung up. That does not show once it has sent a further request.
    pub(super) async fn closed(&mut self) {
        if self.unread.is_empty() {
            let Ok(byte) = self.inner.read_u8().await else { return };
            self.unread.push(byte);
        }
        std::future::pending().await
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let count = self.unread.len().min(buffer.remaining());
        if count == 0 {
            return Pin::new(&mut self.inner).poll_read(context, buffer);
        }
        buffer.put_slice(self.unread.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.inner).poll_flush(context))?;
        self.is_flushed.store(true, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
