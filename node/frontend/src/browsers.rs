//! Lets the pages of `server.cors_origins` call the node.

use std::time::Duration;

use a2a_mesh_proto::Version;
use http::header::{ETAG, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};
use url::Url;

const ANY: &str = "*";
/// For how long a browser need not ask again. Chromium allows no more.
const MAX_AGE: Duration = Duration::from_secs(7200);

/// As a browser writes it in `Origin`, or `*`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_bare = |url: &Url| {
            url.has_host()
                && url.path().len() <= 1
                && url.query().is_none()
                && !text.contains(['*', '@', '#'])
        };
        match Url::parse(text.trim()).ok().filter(is_bare) {
            _ if text == ANY => Ok(Self(text)),
            Some(url) => Ok(Self(url.as_str().trim_end_matches('/').into())),
            None => Err(
                r#"an origin is like "https://app.example.com", with no path or pattern, or is "*""#,
            ),
        }
    }
}

impl Origin {
    pub fn is_any(&self) -> bool {
        self.0 == ANY
    }

    pub(super) fn is(&self, header: &HeaderValue) -> bool {
        self.is_any() || *header == *self.0
    }
}

/// Tokens are sent by the page and not by the browser, so no cookies are allowed.
pub(super) fn layer(origins: Vec<Origin>) -> CorsLayer {
    let extensions =
        Version::ALL.into_iter().filter_map(|it| it.extensions_header().parse::<HeaderName>().ok());
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |header, _| {
            origins.iter().any(|it| it.is(header))
        }))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(Vec::from_iter(
            [ETAG, RETRY_AFTER, WWW_AUTHENTICATE].into_iter().chain(extensions),
        ))
        .max_age(MAX_AGE)
}
