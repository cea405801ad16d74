//! What every outbound HTTP call has in common.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use rustls::ClientConfig;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than any common server's keep-alive. A send on a connection that the server is closing
/// has an unknown outcome, and may not be repeated.
const POOL_IDLE: Duration = Duration::from_secs(1);

/// It uses no proxy, because a proxy would resolve names where the guard cannot see.
pub fn builder(tls: &ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("a2a-mesh/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE)
        .tls_backend_preconfigured(tls.clone())
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Broken(String),
}

pub async fn read(response: reqwest::Response, limit: usize) -> Result<Bytes, ReadError> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(ReadError::TooLarge(limit)),
        Err(error) => Err(ReadError::Broken(root_cause(&*error))),
    }
}

/// The innermost error says what happened, and unlike the outer ones holds no URL, which may
/// hold a secret.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<reqwest::Error>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(_)) => "the request failed".into(),
        (None, None) if error.downcast_ref().is_some_and(hyper::Error::is_parse) => {
            "the answer is not HTTP; if the server has TLS, use https://".into()
        }
        (None, None) => error.to_string(),
    }
}

/// `url` without the parts that may hold a secret.
pub fn redacted(url: &url::Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
