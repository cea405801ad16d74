//! Keeps in the data folder when each token was last used, so that a restart does not forget it.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_audit::Audit;
use a2a_mesh_common::data_dir::{DataDir, TOKEN_USES_FILE};

/// A crash loses at most this much.
const SAVE_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct TokenFile {
    pub(super) audit: Arc<Audit>,
    pub(super) data_dir: Arc<DataDir>,
}

impl TokenFile {
    pub(super) fn load(&self) {
        let stored = self.data_dir.read(TOKEN_USES_FILE).ok().flatten();
        if let Some(Err(error)) = stored.map(|bytes| self.audit.tokens.restore(&bytes)) {
            tracing::warn!(%error, "{TOKEN_USES_FILE} is damaged, so earlier uses of tokens are not known");
        }
    }

    pub(super) async fn save(&self) {
        let this = self.clone();
        let save = move || {
            let uses = this.audit.tokens.encode().into_bytes();
            let is_stored =
                this.data_dir.read(TOKEN_USES_FILE)?.is_some_and(|stored| stored == uses);
            if is_stored { Ok(()) } else { this.data_dir.write(TOKEN_USES_FILE, &uses) }
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(save).await {
            tracing::warn!(%error, "cannot save when each token was last used");
        }
    }

    pub(super) async fn keep_saving(self) {
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            self.save().await;
        }
    }
}
