//! What nodes, callers and agents may be called, and how addresses are written.

use url::Url;

/// The owner of the tasks of every caller with no token.
pub const ANONYMOUS: &str = "anonymous";
const MAX_NAME_BYTES: usize = 64;

/// The name by which the mesh knows one of this node's callers. `invited_as` is the node's name, if
/// it is an invited one.
pub fn caller_name(invited_as: Option<&str>, caller: &str) -> String {
    invited_as.map_or_else(|| caller.into(), |node| format!("{node}/{caller}"))
}

pub fn check_label(what: &str, name: &str) -> Result<(), String> {
    check_name(
        what,
        name,
        |c| c.is_ascii_alphanumeric() || "._-@".contains(c),
        "letters, digits and . _ - @",
    )
}

pub fn check_agent_name(what: &str, name: &str) -> Result<(), String> {
    check_name(what, name, |c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'), "a-z, 0-9, _ and -")
}

/// The nearest thing to `name` that an agent may be called.
pub fn agent_name(name: &str) -> String {
    let lower = name.to_lowercase();
    let words = lower
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").chars().take(MAX_NAME_BYTES).collect();
    if name.is_empty() { "agent".into() } else { name }
}

fn check_name(
    what: &str,
    name: &str,
    is_allowed: fn(char) -> bool,
    alphabet: &str,
) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
        return Err(format!("{what} {name:?} must be 1 to {MAX_NAME_BYTES} of {alphabet}"));
    }
    Ok(())
}

pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

pub fn host_and_port(text: &str) -> Option<(String, u16)> {
    let authority =
        text.parse::<http::uri::Authority>().ok().filter(|_| !text.contains(['@', '$']))?;
    let host = authority.host().trim_matches(['[', ']']);
    Some((host.into(), authority.port_u16().filter(|_| !host.is_empty())?))
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn names_and_hosts() {
        a2a_mesh_fuzz::target!(["My Agent (2)", "[::1]:18803"], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            _ = host_and_port(&text);
            assert_eq!(check_agent_name("", &agent_name(&text)), Ok(()));
        });
    }
}
