//! Finds out early what libp2p would hide: a port that is taken, and a network with no multicast.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use a2a_mesh_common::listener::unusable;
use a2a_mesh_common::settings::ConfigError;
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use socket2::{Domain, Socket, Type};

const MDNS_GROUP: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 251);
const MDNS_PORT: u16 = 5353;

pub(super) fn ip_of(address: &Multiaddr) -> Option<IpAddr> {
    match address.iter().next()? {
        Protocol::Ip4(ip) => Some(ip.into()),
        Protocol::Ip6(ip) => Some(ip.into()),
        _ => None,
    }
}

pub(super) fn is_loopback(address: &Multiaddr) -> bool {
    ip_of(address).is_some_and(|ip| ip.is_loopback())
}

/// The socket that a `mesh.listen` entry names, and whether it is TCP.
pub fn socket_of(address: &Multiaddr) -> Result<(SocketAddr, bool), String> {
    match (ip_of(address), &address.iter().skip(1).collect::<Vec<_>>()[..]) {
        (Some(ip), [Protocol::Tcp(port)]) => Ok(((ip, *port).into(), true)),
        (Some(ip), [Protocol::Udp(port), Protocol::QuicV1]) => Ok(((ip, *port).into(), false)),
        _ => Err(format!(
            "mesh.listen: {address} must name an IP address and a port, as 0.0.0.0:18803 does"
        )),
    }
}

/// libp2p sets SO_REUSEPORT, with which two nodes would silently share one TCP port.
pub fn check_ports(listen: &[Multiaddr]) -> Result<(), ConfigError> {
    for address in listen {
        let (socket, is_tcp) = socket_of(address).map_err(ConfigError)?;
        let bound = if is_tcp {
            TcpListener::bind(socket).map(drop)
        } else {
            UdpSocket::bind(socket).map(drop)
        };
        bound.map_err(|error| unusable("mesh.listen", address, error))?;
    }
    Ok(())
}

/// Why mDNS cannot work now. It sends nothing.
pub(super) fn multicast_problem() -> Option<String> {
    let join = |interface: Ipv4Addr| {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, MDNS_PORT)).into())?;
        socket.join_multicast_v4(&MDNS_GROUP, &interface)
    };
    let mut problem = "there is no IPv4 network but loopback".to_owned();
    for interface in if_addrs::get_if_addrs().unwrap_or_default() {
        if let (IpAddr::V4(ip), false) = (interface.ip(), interface.is_loopback()) {
            problem = format!("{}: {}", interface.name, join(ip).err()?);
        }
    }
    Some(problem)
}
