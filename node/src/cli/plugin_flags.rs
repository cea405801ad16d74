//! The flags of openclaw-a2a-gateway's scripts and `a2a` command that are more than another name for
//! one of today's. Those that are only that are aliases. The help shows none of them.

use std::time::Duration;

use anyhow::{Context as _, ensure};

#[derive(clap::Args)]
pub(super) struct PluginFlags {
    #[arg(long, hide = true)]
    peer: Option<String>,
    #[arg(long, alias = "peerUrl", hide = true)]
    peer_url: Option<String>,
    #[arg(long, alias = "timeoutMs", hide = true, value_parser = parse_millis)]
    pub(super) timeout_ms: Option<Duration>,
}

impl PluginFlags {
    /// Returns the target, if there is one, and the last word: the text, or the task's id.
    ///
    /// `words` are the positional arguments. Where a flag gives the target they begin with the last
    /// word, and a flag may give that too. `is_script` says that another flag of the scripts is
    /// there, so that their default target counts, unless there is a word too many for that.
    pub(super) fn resolve<'a>(
        &self,
        words: impl IntoIterator<Item = &'a String>,
        last: Option<&'a String>,
        is_script: bool,
    ) -> anyhow::Result<(Option<String>, Option<&'a String>)> {
        let words = Vec::from_iter(words);
        let is_implied = is_script && words.len() <= usize::from(last.is_none());
        let default = || std::env::var("A2A_PEER_URL").ok().filter(|_| is_implied);
        let mut words = words.into_iter();
        let target = self.peer.clone().or(self.peer_url.clone()).or_else(default);
        let target = target.or_else(|| words.next().cloned());
        let last = last.or_else(|| words.next());
        ensure!(words.next().is_none(), "the target or what follows it is given twice");
        Ok((target, last))
    }
}

pub(super) fn needs_target(target: Option<String>) -> anyhow::Result<String> {
    target.context("name a target: an agent, an alias or a URL")
}

/// A bare number is milliseconds, however small.
pub(super) fn parse_millis(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(text))
}

/// A bare number is milliseconds, as in openclaw-a2a-gateway. A small one was probably meant as seconds.
pub(super) fn parse_timeout(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(..1000) => Err(format!("give a unit, as in {text}s or {text}ms")),
        Ok(millis) => Ok(Duration::from_millis(millis)),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
}
