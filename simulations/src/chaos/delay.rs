//! Latency in userspace, since not every kernel has netem. The hub routes marked packets into a
//! TUN device, and gets each one back when its time is up.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tun_tap::{Iface, Mode};

pub(super) const LINK: &str = "delay";
/// Past this, packets are dropped, as a router with a full buffer drops them.
const MAX_HELD: usize = 100_000;

/// By source and destination.
type Delays = BTreeMap<(Ipv4Addr, Ipv4Addr), Duration>;

pub(super) struct Delay(Arc<Shared>);

struct Shared {
    device: Iface,
    delays: Mutex<Delays>,
    /// By when they are due, and then in the order of their arrival.
    held: Mutex<BTreeMap<(Instant, u64), Vec<u8>>>,
    arrived: Condvar,
}

impl Delay {
    /// Its two threads run until the process ends.
    pub(super) fn start() -> std::io::Result<Self> {
        let device = Iface::without_packet_info(LINK, Mode::Tun)?;
        let shared = Arc::new(Shared {
            device,
            delays: Default::default(),
            held: Default::default(),
            arrived: Default::default(),
        });
        for work in [Shared::take_in, Shared::give_back] {
            let shared = shared.clone();
            thread::Builder::new().spawn(move || work(&shared))?;
        }
        Ok(Self(shared))
    }

    pub(super) fn set(&self, delays: Delays) {
        *self.0.delays.lock() = delays;
    }
}

impl Shared {
    fn take_in(&self) {
        let mut buffer = vec![0; usize::from(u16::MAX)];
        for number in 0.. {
            let Ok(length) = self.device.recv(&mut buffer) else { return };
            // The addresses are the fourth and fifth word of an IPv4 header.
            let &[[0x40..0x50, ..], _, _, from, to, ..] = buffer[..length].as_chunks::<4>().0
            else {
                continue;
            };
            let delay = self.delays.lock().get(&(from.into(), to.into())).copied();
            let mut held = self.held.lock();
            if held.len() < MAX_HELD {
                held.insert(
                    (Instant::now() + delay.unwrap_or_default(), number),
                    buffer[..length].to_vec(),
                );
                self.arrived.notify_one();
            }
        }
    }

    fn give_back(&self) {
        let mut held = self.held.lock();
        loop {
            match held.first_entry() {
                None => self.arrived.wait(&mut held),
                Some(next) if next.key().0 <= Instant::now() => {
                    _ = self.device.send(&next.remove())
                }
                Some(next) => {
                    let due = next.key().0;
                    self.arrived.wait_until(&mut held, due);
                }
            }
        }
    }
}
