//! The addresses of nodes, as people write them.

use std::net::IpAddr;

use a2a_mesh_common::guard::is_public;
use a2a_mesh_common::settings::names::host_and_port;
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol::{
    self, Dns, Dns4, Dns6, Dnsaddr, Ip4, Ip6, P2p, QuicV1, Tcp, Udp,
};
use serde::{Deserialize, Deserializer};

/// For a list of what [`parse`] takes.
pub fn list<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Multiaddr>, D::Error> {
    let parsed: Result<Vec<_>, _> =
        Vec::<String>::deserialize(list)?.iter().map(|it| parse(it)).collect();
    Ok(parsed.map_err(serde::de::Error::custom)?.concat())
}

/// A multiaddress that a node can use, or `host:port`, which means both QUIC and TCP.
pub fn parse(text: &str) -> Result<Vec<Multiaddr>, String> {
    let unusable = || {
        format!(
            "{text:?} is neither like dc-1.example.com:18803, nor like /ip4/10.0.0.1/tcp/18803 or /ip4/10.0.0.1/udp/18803/quic-v1"
        )
    };
    if !text.starts_with('/') {
        let (host, port) = host_and_port(text).ok_or_else(unusable)?;
        let host = Multiaddr::from(
            host.parse::<IpAddr>().map_or_else(|_| Dns(host.into()), Protocol::from),
        );
        return Ok(vec![host.clone().with(Udp(port)).with(QuicV1), host.with(Tcp(port))]);
    }
    let address: Multiaddr = text.parse().map_err(|_| unusable())?;
    let mut parts: Vec<_> = address.iter().collect();
    parts.pop_if(|last| matches!(last, P2p(_)));
    match &parts[..] {
        [Dnsaddr(_)]
        | [Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_), Tcp(_)]
        | [Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_), Udp(_), QuicV1] => Ok(vec![address]),
        [_, Udp(_)] => Err(format!("{text:?} needs /quic-v1 after its UDP port")),
        _ => Err(unusable()),
    }
}

/// Whether only a private network can lead to it. Of a name, only its ending can tell.
pub fn is_private(address: &Multiaddr) -> bool {
    match address.iter().next() {
        Some(Ip4(ip)) => !is_public(ip.into()),
        Some(Ip6(ip)) => !is_public(ip.into()),
        Some(Dns(name) | Dns4(name) | Dns6(name) | Dnsaddr(name)) => {
            let name = name.trim_end_matches('.').to_lowercase();
            let endings = ["localhost", "local", "internal", "lan", "arpa"];
            name.rsplit_once('.').is_none_or(|(_, ending)| endings.contains(&ending))
        }
        _ => false,
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn addresses() {
        a2a_mesh_fuzz::target!(
            ["dc-1.example.com:18803", "[::1]:1", "/ip4/10.0.0.1/udp/1/quic-v1"],
            |bytes| {
                _ = parse(&String::from_utf8_lossy(bytes));
            }
        );
    }
}
