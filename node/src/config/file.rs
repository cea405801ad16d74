//! Reads the config file, and says in one line what is wrong with it.

use std::path::Path;

use a2a_mesh_backends::{AgentConfig, Kind};
use a2a_mesh_common::settings::{ConfigError, read_text};

use super::Config;

/// The least share of its letters that a slip leaves in place.
const NEAR: f64 = 0.65;

impl Config {
    /// With no file, the node serves an echo agent on loopback.
    pub(crate) fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let Some(path) = path else {
            let echo =
                AgentConfig { name: "echo".into(), kind: Some(Kind::Echo), ..Default::default() };
            let folder = std::env::current_dir().unwrap_or_default();
            return Ok(Self { agents: vec![echo], folder, ..Self::default() });
        };
        let text = read_text(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
            ConfigError(format!("{}, line {line}: {}", path.display(), explain(error.message())))
        })?;
        let file = std::path::absolute(path).unwrap_or_else(|_| path.into());
        config.folder = file.parent().unwrap_or(&file).into();
        config.file = Some(file);
        config.check().map_err(|problem| ConfigError(format!("{}: {problem}", path.display())))?;
        Ok(config)
    }
}

/// Turns serde's list of every valid key into the one that was probably meant, if one is near.
/// serde gives a format nothing but the text of an error, so there is no type to go by.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(typed) = quoted.next()
    {
        let known: Vec<_> = quoted.collect();
        let nearest = known.iter().max_by(|a, b| likeness(typed, a).total_cmp(&likeness(typed, b)));
        return match nearest.filter(|key| likeness(typed, key) >= NEAR) {
            Some(nearest) => format!("unknown key `{typed}`; the nearest known key is `{nearest}`"),
            None => format!("unknown key `{typed}`; the keys here are {}", known.join(", ")),
        };
    }
    // A value of the wrong type may be a secret that was put in the wrong place.
    match (message.split_once(" \""), message.rsplit_once("\", expected")) {
        (Some((before, _)), Some((_, after))) if message.starts_with("invalid type") => {
            format!("{before}, expected{after}")
        }
        _ => message.replace('\n', "; "),
    }
}

fn likeness(typed: &str, key: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(&typed.to_lowercase(), key)
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn messages_of_serde() {
        a2a_mesh_fuzz::target!(
            [
                "unknown field `a`, expected `b` or `c`",
                "invalid type: string \"x\", expected a table"
            ],
            |bytes| {
                explain(&String::from_utf8_lossy(bytes));
            }
        );
    }
}
