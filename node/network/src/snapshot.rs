//! The addresses at which members were last reached, kept so that a node can rejoin when its
//! bootstrap hosts are gone and its table of members has aged out. Losing the file costs no more.

use std::sync::Arc;

use a2a_mesh_common::data_dir::DataDir;
use bincode::config::{Config, standard};
use libp2p::Multiaddr;
use parking_lot::Mutex;

const FILE: &str = "peers.bin";
/// bincode cannot tell one layout from another, so any change needs a new number.
const VERSION: u8 = 1;
const MAX_ADDRESSES: usize = 16;
/// Without a limit, a damaged length would make bincode allocate until the process aborts.
const MAX_BYTES: usize = 64 * 1024;

pub(super) struct Snapshot {
    data_dir: Arc<DataDir>,
    /// The latest first, and whether the file lacks one of them.
    addresses: Mutex<(Vec<String>, bool)>,
}

impl Snapshot {
    pub(super) fn load(data_dir: Arc<DataDir>) -> Self {
        let decoded = data_dir.read(FILE).ok().flatten().map(|bytes| decode(&bytes));
        if decoded == Some(None) {
            tracing::warn!(file = FILE, "the peer snapshot cannot be read, and will be replaced");
        }
        Self { data_dir, addresses: Mutex::new((decoded.flatten().unwrap_or_default(), false)) }
    }

    pub(super) fn addresses(&self) -> Vec<Multiaddr> {
        self.addresses.lock().0.iter().filter_map(|address| address.parse().ok()).collect()
    }

    pub(super) fn reached(&self, address: &Multiaddr) {
        let (addresses, is_unsaved) = &mut *self.addresses.lock();
        let address = address.to_string();
        *is_unsaved |= !addresses.contains(&address);
        addresses.retain(|other| *other != address);
        addresses.insert(0, address);
        addresses.truncate(MAX_ADDRESSES);
    }

    /// Writes the file if it lacks an address.
    pub(super) async fn save(&self) {
        let bytes = match &mut *self.addresses.lock() {
            (addresses, is_unsaved) if *is_unsaved => {
                *is_unsaved = false;
                encode(addresses)
            }
            _ => return,
        };
        let data_dir = self.data_dir.clone();
        if let Ok(Err(error)) =
            tokio::task::spawn_blocking(move || data_dir.write(FILE, &bytes)).await
        {
            tracing::warn!(%error, "cannot save the peer snapshot");
        }
    }
}

fn layout() -> impl Config {
    standard().with_limit::<MAX_BYTES>()
}

fn encode(addresses: &[String]) -> Vec<u8> {
    bincode::encode_to_vec((VERSION, addresses), layout()).unwrap_or_default()
}

fn decode(bytes: &[u8]) -> Option<Vec<String>> {
    let (addresses, length) =
        bincode::decode_from_slice(bytes.strip_prefix(&[VERSION])?, layout()).ok()?;
    (1 + length == bytes.len()).then_some(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_snapshot_of_this_version_is_read() {
        let addresses = vec!["/a".to_owned()];
        assert_eq!(encode(&addresses), b"\x01\x01\x02/a");
        assert_eq!(decode(b"\x01\x01\x02/a"), Some(addresses));
        for damaged in [
            &b""[..],
            b"\x02\x01\x02/a",
            b"\x01\x01\x02/",
            b"\x01\x01\x02/a!",
            b"\x01\x01\xfd\xff\xff\xff\xff\xff\xff\xff\x0f",
        ] {
            assert_eq!(decode(damaged), None);
        }
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn snapshots() {
        a2a_mesh_fuzz::target!([encode(&["/ip4/10.0.0.1/tcp/1".into()])], |bytes| {
            if let Some(addresses) = decode(bytes) {
                assert_eq!(decode(&encode(&addresses)), Some(addresses));
            }
        });
    }
}
