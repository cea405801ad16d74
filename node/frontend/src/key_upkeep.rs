//! Keeps issuers' keys fresh, and a copy of them in the data folder for a start while an issuer is down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_common::data_dir::{DataDir, ISSUER_KEYS_FILE};
use futures::future::join_all;
use serde_json::Value;

use crate::Frontend;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// By the URL that they are from.
type Copies = BTreeMap<String, Value>;

#[derive(Clone)]
pub struct KeyUpkeep {
    pub frontend: Arc<Frontend>,
    pub data_dir: Arc<DataDir>,
}

impl KeyUpkeep {
    /// A copy that cannot be read is made again by the first fetch.
    pub fn restore(&self) {
        let text = self.data_dir.read(ISSUER_KEYS_FILE).ok().flatten().unwrap_or_default();
        let copies: Copies = serde_json::from_slice(&text).unwrap_or_default();
        for keys in self.frontend.callers.load().issuers.iter().map(|it| &it.keys) {
            keys.source()
                .and_then(|url| copies.get(url))
                .into_iter()
                .for_each(|it| keys.restore(it.clone()));
        }
    }

    pub async fn run(self) {
        let mut saved = self.copies();
        loop {
            let callers = self.frontend.callers.load_full();
            let due = callers.issuers.iter().map(|it| &it.keys).filter(|it| it.is_due());
            join_all(due.map(|it| it.fetch_soon())).await;
            let copies = self.copies();
            if copies != saved {
                let (data_dir, text) =
                    (self.data_dir.clone(), a2a_mesh_proto::json::encode(&copies));
                let write = move || data_dir.write(ISSUER_KEYS_FILE, text.as_bytes());
                if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
                    tracing::warn!(%error, "cannot save the issuers' keys");
                }
                saved = copies;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn copies(&self) -> Copies {
        let callers = self.frontend.callers.load();
        callers
            .issuers
            .iter()
            .filter_map(|it| Some((it.keys.source()?.into(), it.keys.json())))
            .collect()
    }
}
