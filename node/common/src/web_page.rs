//! A listener on loopback takes whoever connects for a user of this machine. A web page in that
//! user's browser is not one, even if its own name has been pointed at 127.0.0.1.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Uri};

/// Whether a request names, as its host or origin, anything but loopback, `public_host` or an
/// origin that `is_listed`.
pub fn is_foreign(
    uri: &Uri,
    headers: &HeaderMap,
    public_host: Option<&str>,
    is_listed: impl Fn(&HeaderValue) -> bool,
) -> bool {
    let is_ours = |authority: Option<&Authority>| {
        authority.map(Authority::host).is_some_and(|host| {
            is_local(host) || public_host.is_some_and(|ours| host.eq_ignore_ascii_case(ours))
        })
    };
    let mut named = headers
        .get_all(HOST)
        .iter()
        .chain(headers.get_all(ORIGIN).iter().filter(|it| !is_listed(it)));
    (uri.authority().is_some() && !is_ours(uri.authority()))
        || named
            .any(|value| !Uri::try_from(value.as_bytes()).is_ok_and(|it| is_ours(it.authority())))
}

pub fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
