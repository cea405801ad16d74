//! Where a request comes from, and what is shared out by that.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::HeaderMap;
use http::request::Parts;
use ipnet::IpNet;
use parking_lot::Mutex;
use serde::Deserialize;

/// Addresses are hashed onto this many allowances, so that no number of them can fill the memory.
const ALLOWANCES: usize = 4096;

/// Among a request's extensions: the client's address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    ip: IpAddr,
    /// Proxies do not pass it on.
    port: Option<u16>,
}

impl Source {
    pub fn ip(self) -> IpAddr {
        self.ip
    }

    /// What counts as one client. An IPv6 host can use any address of its /64.
    pub fn host(self) -> IpAddr {
        match self.ip {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        }
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let bare = || Some(Self { ip: text.parse::<IpAddr>().ok()?.to_canonical(), port: None });
        text.parse::<SocketAddr>().ok().map(Into::into).or_else(bare)
    }
}

/// What the audit log calls a request that is no A2A operation, or was refused before it was read.
pub fn method_and_path(head: &Parts) -> String {
    format!("{:.10} {:.100}", head.method.as_str(), head.uri.path())
}

/// The address that a request came from, for the audit log.
pub fn source(head: &Parts) -> String {
    head.extensions.get().map(Source::to_string).unwrap_or_default()
}

impl From<SocketAddr> for Source {
    fn from(address: SocketAddr) -> Self {
        Self { ip: address.ip().to_canonical(), port: Some(address.port()) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct TrustedProxies(Vec<Range>);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Range(IpNet);

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(Into::into));
        range
            .map(Self)
            .map_err(|_| format!("{text:?} is neither like 10.0.0.7 nor like 10.0.0.0/8"))
    }
}

impl TrustedProxies {
    pub fn covers(&self, source: Source) -> bool {
        self.0.iter().any(|Range(range)| range.contains(&source.ip))
    }

    /// Each proxy appends the address that it saw, so the list is believed from its end, up to the
    /// first address that is no trusted proxy's. What stands before that is the client's to invent.
    pub fn client(&self, peer: Source, headers: &HeaderMap) -> Source {
        let lists = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lists.flat_map(|list| list.as_bytes().rsplit(|byte| *byte == b','));
        let mut client = peer;
        while self.covers(client)
            && let Some(hop) = hops.next()
            && let Some(before) = str::from_utf8(hop.trim_ascii()).ok().and_then(Source::parse)
        {
            client = before;
        }
        client
    }
}

/// So many requests a minute for each host, which may come all at once.
pub struct RateByHost {
    hasher: RandomState,
    allowances: Vec<DefaultDirectRateLimiter>,
}

impl RateByHost {
    pub fn new(per_minute: NonZeroU32) -> Self {
        let allowance = |_| RateLimiter::direct(Quota::per_minute(per_minute));
        Self { hasher: RandomState::new(), allowances: (0..ALLOWANCES).map(allowance).collect() }
    }

    pub fn allows(&self, source: Option<&Source>) -> bool {
        let hash = self.hasher.hash_one(source.map(|it| it.host()));
        self.allowances[hash as usize % ALLOWANCES].check().is_ok()
    }
}

/// A listener's connections. A host may hold no more than it leaves free, unless it is a proxy.
pub struct Connections {
    limit: usize,
    /// All of them, and each host's.
    open: Mutex<(usize, HashMap<IpAddr, usize>)>,
}

/// Given back when it is dropped.
pub struct Connection(Arc<Connections>, IpAddr);

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, open: Mutex::default() })
    }

    pub fn admit(self: &Arc<Self>, peer: Source, is_proxy: bool) -> Option<Connection> {
        let (all, by_host) = &mut *self.open.lock();
        let host = peer.host();
        let held = by_host.get(&host).filter(|_| !is_proxy).copied().unwrap_or_default();
        (held < self.limit - *all).then(|| {
            *all += 1;
            *by_host.entry(host).or_default() += 1;
            Connection(self.clone(), host)
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (all, by_host) = &mut *self.0.open.lock();
        *all -= 1;
        match by_host.get_mut(&self.1) {
            Some(held @ 2..) => *held -= 1,
            _ => _ = by_host.remove(&self.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_trusted_proxies_have_written_is_believed() {
        let proxies: TrustedProxies = serde_json::from_str(r#"["10.0.0.0/8", "::1"]"#).unwrap();
        let client = |peer, lists: &[&str]| {
            let name = http::HeaderName::from_static("x-forwarded-for");
            let headers = lists.iter().map(|it| (name.clone(), it.parse().unwrap())).collect();
            proxies.client(Source::parse(peer).unwrap(), &headers).to_string()
        };
        assert_eq!(client("192.0.2.1:9", &["192.0.2.2"]), "192.0.2.1:9");
        assert_eq!(client("10.0.0.1:9", &[]), "10.0.0.1:9");
        assert_eq!(client("[::1]:9", &["10.0.0.3, 192.0.2.2", "10.0.0.2"]), "192.0.2.2");
        assert_eq!(client("[::ffff:10.0.0.1]:9", &["[2001:db8::1]:7"]), "[2001:db8::1]:7");
        assert_eq!(client("10.0.0.1:9", &["192.0.2.2, unknown"]), "10.0.0.1:9");
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn forwarded_addresses() {
        let proxies = TrustedProxies(vec![Range("10.0.0.0/8".parse().unwrap())]);
        a2a_mesh_fuzz::target!(["192.0.2.1, [2001:db8::1]:7,10.0.0.2"], |bytes| {
            let Ok(value) = http::HeaderValue::from_bytes(bytes) else { return };
            let headers = HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), value)]);
            let client = proxies.client(Source::parse("10.0.0.1").unwrap(), &headers);
            assert_eq!(Source::parse(&client.to_string()), Some(client));
        });
    }
}
