//! What a URL's host says about where a call would go.

use url::Url;

pub(super) fn is_unspecified(url: &Url) -> bool {
    matches!(url.host_str(), Some("0.0.0.0" | "[::]"))
}

pub(super) fn is_local(url: &Url) -> bool {
    is_unspecified(url) || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// Whether credentials for `configured` may go to `url`: never to another host, or in the clear
/// when they were configured for TLS.
pub fn is_same_host(url: &Url, configured: &Url) -> bool {
    (url.host() == configured.host() || (is_local(url) && is_local(configured)))
        && (url.scheme() == "https" || configured.scheme() == "http")
}
