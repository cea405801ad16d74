//! What every outbound HTTP call has in common.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than any common server's keep-alive. A send on a connection that the server is closing
/// has an unknown outcome, and may not be repeated.
const POOL_IDLE: Duration = Duration::from_secs(1);

/// Made once, since reading the system's certificates takes longer than all else at a start. A
/// system that has none can still speak plain HTTP.
static TLS: LazyLock<Option<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let mut config = builder
        .with_safe_default_protocol_versions()
        .ok()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Some(config)
});

/// It uses no proxy, because a proxy would resolve names where the guard cannot see.
pub(crate) fn builder() -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("a2a-mesh/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE);
    TLS.clone().into_iter().fold(builder, reqwest::ClientBuilder::tls_backend_preconfigured)
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Broken(String),
}

pub(crate) async fn read(response: reqwest::Response, limit: usize) -> Result<Bytes, ReadError> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(ReadError::TooLarge(limit)),
        Err(error) => Err(ReadError::Broken(root_cause(&*error))),
    }
}

/// The innermost error says what happened, and unlike the outer ones holds no URL, which may
/// hold a secret.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<reqwest::Error>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(_)) => "the request failed".into(),
        (None, None) => error.to_string(),
    }
}

/// `url` without the parts that may hold a secret.
pub(crate) fn redacted(url: &url::Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
