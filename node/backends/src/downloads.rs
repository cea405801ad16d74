//! Fetches the files that callers send by URL.

use std::time::Duration;

use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_common::guard::Guard;
use a2a_mesh_common::http_client::{self, ReadError, redacted, root_cause};
use bytes::Bytes;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Downloads {
    pub(super) guard: Guard,
    pub(super) max_file_bytes: usize,
}

impl Downloads {
    pub(super) async fn fetch(&self, url: &str, memory: &MemoryScope) -> Result<Bytes, String> {
        let url: url::Url =
            url.parse().map_err(|error| format!("a file's URL is not valid: {error}"))?;
        let shown = redacted(&url);
        let failed = |why: String| format!("cannot fetch {shown}: {why}");
        let request =
            self.guard.request(http::Method::GET, url).map_err(|why| failed(why.to_string()))?;
        let response = request
            .timeout(DOWNLOAD_TIMEOUT)
            .send()
            .await
            .map_err(|error| failed(root_cause(&error)))?;
        if !response.status().is_success() {
            return Err(failed(response.status().to_string()));
        }
        let stated = response.content_length().map_or(usize::MAX, |it| it as usize);
        memory.cover(stated.min(self.max_file_bytes)).await;
        http_client::read(response, self.max_file_bytes).await.map_err(|error| match error {
            ReadError::TooLarge(_) => self.too_large(&shown),
            ReadError::Broken(why) => failed(why),
        })
    }

    pub(super) fn too_large(&self, name: &str) -> String {
        format!("{name} is larger than limits.max_file_size ({} bytes)", self.max_file_bytes)
    }
}
