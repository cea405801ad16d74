//! A setting that is given as a string, an environment variable or a file.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use regex::Regex;
use serde::Deserialize;

use super::ConfigError;

const MIN_TOKEN_BYTES: usize = 16;
const MIN_DIFFERENT_BYTES: usize = 6;
/// What stands in the examples that people copy.
const PLACEHOLDERS: [&str; 9] = [
    "changeme",
    "changethis",
    "replaceme",
    "placeholder",
    "password",
    "yourtoken",
    "yoursecret",
    "123456789",
    "abcdefghi",
];

/// Read only when it is needed, so that a client command does not need the node's secrets.
#[derive(Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected a string, { env = "NAME" } or { file = "path" }"#)]
pub enum Secret {
    Text(String),
    Env { env: String },
    File { file: PathBuf },
}

const IS_URL: &str =
    "the name of its variable or file is a URL; write the name, or the URL as a plain string";

impl Secret {
    /// The value as it stands. A file's is trimmed, since editors end files with a newline.
    pub fn value(&self, folder: &Path, setting: &str) -> Result<String, ConfigError> {
        let value = match self {
            Self::Text(text) if is_unfilled(text) || text.starts_with("~/") => Err(
                r#"a string is taken as it stands, with nothing filled in; write all of it, or { env = "NAME" } for a variable"#.into(),
            ),
            Self::Text(text) => Ok(text.clone()),
            // A template has put the secret in the place of its name, which an error would quote.
            Self::Env { env } if env.contains("://") => Err(IS_URL.into()),
            Self::File { file } if file.to_string_lossy().contains("://") => Err(IS_URL.into()),
            Self::Env { env } => std::env::var(env)
                .map_err(|_| format!("the environment variable {env} is not set; export it")),
            Self::File { file } => {
                super::read_text(&folder.join(file)).map(|it| it.trim().into()).map_err(|it| it.0)
            }
        };
        value.map_err(|problem| ConfigError(format!("{setting}: {problem}")))
    }

    /// The value as a token, which has to fit in an HTTP header.
    pub fn token(&self, folder: &Path, setting: &str) -> Result<String, ConfigError> {
        let token = self.value(folder, setting)?.trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(ConfigError(format!(
                "{setting}: must be one line of ASCII text, and not empty"
            )));
        }
        Ok(token)
    }

    /// The value as a token that this node asks of others.
    pub fn required_token(
        &self,
        is_exposed: bool,
        folder: &Path,
        setting: &str,
    ) -> Result<String, ConfigError> {
        let token = self.token(folder, setting)?;
        if is_exposed && is_guessable(&token) {
            return Err(ConfigError(format!(
                "{setting}: other machines can reach this node, and could guess it; make one with `a2a-mesh secret`"
            )));
        }
        Ok(token)
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File { file } = self { Some(file) } else { None }
    }
}

/// A secret that the node shows to others. If it is in a file, that is read at each use.
pub struct LiveSecret {
    secret: Secret,
    folder: PathBuf,
    setting: String,
    read: Read,
    /// The last good value, and whether the file has been unusable since.
    last: Mutex<(String, bool)>,
}

/// [`Secret::value`] or [`Secret::token`].
type Read = fn(&Secret, &Path, &str) -> Result<String, ConfigError>;

impl LiveSecret {
    pub fn new(
        secret: &Secret,
        read: Read,
        folder: &Path,
        setting: String,
    ) -> Result<Self, ConfigError> {
        let last = Mutex::new((read(secret, folder, &setting)?, false));
        Ok(Self { secret: secret.clone(), folder: folder.into(), setting, read, last })
    }

    pub fn fixed(value: &str) -> Self {
        let (folder, setting) = Default::default();
        let last = Mutex::new((value.into(), false));
        Self { secret: Secret::Text(value.into()), folder, setting, read: Secret::value, last }
    }

    pub fn get(&self) -> String {
        let fresh =
            self.secret.file().map(|_| (self.read)(&self.secret, &self.folder, &self.setting));
        let mut last = self.last.lock();
        match fresh {
            // A file that is being rewritten is empty or missing for a moment.
            Some(Ok(value)) if !value.is_empty() => *last = (value, false),
            Some(Err(problem)) if !std::mem::replace(&mut last.1, true) => {
                tracing::warn!(%problem, "a secret's file is unusable, so its last value is kept");
            }
            _ => {}
        }
        last.0.clone()
    }
}

/// Whether a shell, a template or a person was meant to fill something in.
fn is_unfilled(text: &str) -> bool {
    let forms = r"\$\{[A-Z_][^}]*\}|\$(HOME|PATH)\b|^(\$[A-Z_][A-Z0-9_]*|\$\{.*\}|\$\(.*\)|%[A-Z_][A-Z0-9_]*%|\{\{[^{}]*\}\}|<[\w -]+>|env:[A-Z_][A-Z0-9_]*)$";
    // Most strings have none of these signs, and are spared the making of the pattern.
    text.contains(['$', '%', '{', '<', ':']) && Regex::new(forms).is_ok_and(|it| it.is_match(text))
}

fn is_guessable(token: &str) -> bool {
    let letters = token.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    token.len() < MIN_TOKEN_BYTES
        || token.bytes().collect::<BTreeSet<_>>().len() < MIN_DIFFERENT_BYTES
        || PLACEHOLDERS.iter().any(|word| letters.contains(word))
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
