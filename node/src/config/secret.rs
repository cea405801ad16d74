//! A setting that is given as a string, an environment variable or a file.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::ConfigError;

/// Read only when it is needed, so that a client command does not need the node's secrets.
#[derive(Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected a string, { env = "NAME" } or { file = "path" }"#)]
pub(crate) enum Secret {
    Text(String),
    Env { env: String },
    File { file: PathBuf },
}

impl Secret {
    /// The value as it stands. A file's is trimmed, since editors end files with a newline.
    pub(crate) fn value(&self, folder: &Path, setting: &str) -> Result<String, ConfigError> {
        let value = match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Env { env } => std::env::var(env)
                .map_err(|_| format!("the environment variable {env} is not set; export it")),
            Self::File { file } => {
                super::file::read_text(&folder.join(file)).map(|it| it.trim().into())
            }
        };
        value.map_err(|problem| ConfigError(format!("{setting}: {problem}")))
    }

    /// The value as a token, which has to fit in an HTTP header.
    pub(crate) fn token(&self, folder: &Path, setting: &str) -> Result<String, ConfigError> {
        let token = self.value(folder, setting)?.trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(ConfigError(format!(
                "{setting}: must be one line of ASCII text, and not empty"
            )));
        }
        Ok(token)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
