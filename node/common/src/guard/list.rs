//! One `outbound` list, and what counts as a public address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::Deserialize;
use url::Host;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct AllowList(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
enum Entry {
    Public,
    Range(IpNet),
    Host(String),
    /// With its leading dot.
    Subdomains(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Allowed,
    Refused,
    DependsOnAddress,
}

impl AllowList {
    pub fn public() -> Self {
        Self(vec![Entry::Public])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and_public(&self) -> Self {
        Self([&self.0[..], &[Entry::Public]].concat())
    }

    /// A host that the operator names is allowed wherever it resolves to.
    pub(super) fn judge(&self, host: &Host<&str>) -> Verdict {
        let is_allowed = match *host {
            Host::Ipv4(address) => self.covers(address.into()),
            Host::Ipv6(address) => self.covers(address.into()),
            Host::Domain(name) => {
                let name = name.trim_end_matches('.');
                let is_named = self.0.iter().any(|entry| match entry {
                    Entry::Host(host) => name == host,
                    Entry::Subdomains(suffix) => name.ends_with(suffix),
                    Entry::Public | Entry::Range(_) => false,
                });
                if !is_named
                    && self.0.iter().any(|it| matches!(it, Entry::Public | Entry::Range(_)))
                {
                    return Verdict::DependsOnAddress;
                }
                is_named
            }
        };
        if is_allowed { Verdict::Allowed } else { Verdict::Refused }
    }

    pub(super) fn covers(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.0.iter().any(|entry| match entry {
            Entry::Public => is_public(address),
            Entry::Range(range) => range.contains(&address),
            Entry::Host(_) | Entry::Subdomains(_) => false,
        })
    }
}

impl TryFrom<String> for Entry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, is_wildcard) =
            text.strip_prefix("*.").map_or((&*text, false), |name| (name, true));
        if text == "public" {
            Ok(Self::Public)
        } else if let Ok(range) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        {
            Ok(Self::Range(range))
        } else if let (Ok(Host::Domain(name)), false) = (Host::parse(name), name.contains('*')) {
            let name = name.trim_end_matches('.');
            Ok(if is_wildcard {
                Self::Subdomains(format!(".{name}"))
            } else {
                Self::Host(name.into())
            })
        } else {
            Err(format!(
                r#"{text:?} is not a host, a *.domain, an address range or "public"; give no scheme or port"#
            ))
        }
    }
}

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

/// 100.64/10 counts as public, because Tailscale's addresses are there. Alibaba Cloud's metadata
/// service is there too, and does not.
fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_special = matches!(
        address.octets(),
        [0 | 224.., ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [100, 100, 100, 200]
    );
    !(is_special || address.is_loopback() || address.is_private() || address.is_link_local())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let carried =
        |high: u16, low: u16| is_public_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they carry, and Teredo to a hidden one.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => carried(high, low),
        [0x2001, 0, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(list: &AllowList, host: &str) -> Verdict {
        list.judge(&url::Url::parse(&format!("http://{host}/")).unwrap().host().unwrap())
    }

    fn list(entries: &[&str]) -> AllowList {
        AllowList(entries.iter().map(|entry| entry.to_string().try_into().unwrap()).collect())
    }

    #[test]
    fn inner_addresses_are_refused_however_they_are_spelled() {
        let inner = "127.0.0.1 127.9.9.9 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 \
            172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.251 255.255.255.255 [::] [::1] \
            [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [::10.0.0.1] [fd00::1] [fe80::1] [ff02::fb] \
            [64:ff9b::10.0.0.1] [2002:7f00:1::] [2001::1]";
        for host in inner.split_whitespace() {
            assert_eq!(verdict(&AllowList::public(), host), Verdict::Refused, "{host}");
        }
        let outer = "8.8.8.8 172.32.0.1 100.64.0.1 100.127.255.254 [2606:4700::1] [::ffff:8.8.8.8] [64:ff9b::8.8.8.8]";
        for host in outer.split_whitespace() {
            assert_eq!(verdict(&AllowList::public(), host), Verdict::Allowed, "{host}");
        }
    }

    #[test]
    fn a_list_replaces_the_default() {
        let names = list(&["Hooks.Example.com", "*.corp.example"]);
        for host in ["hooks.example.com.", "a.b.corp.example"] {
            assert_eq!(verdict(&names, host), Verdict::Allowed, "{host}");
        }
        for host in ["corp.example", "notcorp.example", "hooks.example.com.evil.example", "8.8.8.8"]
        {
            assert_eq!(verdict(&names, host), Verdict::Refused, "{host}");
        }
        let range = list(&["10.0.0.0/8"]);
        assert_eq!(verdict(&range, "[::ffff:10.0.0.1]"), Verdict::Allowed);
        assert_eq!(verdict(&range, "any.example"), Verdict::DependsOnAddress);
    }

    #[test]
    fn an_entry_that_could_never_match_is_an_error() {
        for entry in ["https://example.com", "example.com:80", "*", "a.*.com", "10.0.0.0/33", ""] {
            assert!(Entry::try_from(entry.to_owned()).is_err(), "{entry}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn entries() {
        a2a_mesh_fuzz::target!(["*.example.com", "10.0.0.0/8", "[::1]", "public"], |bytes| {
            _ = Entry::try_from(String::from_utf8_lossy(bytes).into_owned());
        });
    }
}
