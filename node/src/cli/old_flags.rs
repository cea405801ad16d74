//! The flags of openclaw-a2a-gateway's scripts and `a2a` command, rewritten as today's.

use std::ffi::OsString;

const CLIENT_COMMANDS: [&str; 9] =
    ["send", "stream", "status", "cancel", "card", "health", "trace", "bench", "discover"];

/// `peer_url` is the scripts' default target.
pub(super) fn translate(
    arguments: impl Iterator<Item = OsString>,
    peer_url: Option<OsString>,
) -> Vec<OsString> {
    let mut arguments = arguments.filter(|it| it != "--no-color");
    let mut head = Vec::new();
    // Up to the command, which is the first word that is neither a flag nor the config's name.
    while let Some(word) = arguments.next() {
        let is_command = !head.is_empty() && !word.as_encoded_bytes().starts_with(b"-");
        let value = (word == "--config" || word == "-c").then(|| arguments.next()).flatten();
        head.extend([word].into_iter().chain(value));
        if is_command {
            break;
        }
    }
    let Some(mut command) =
        CLIENT_COMMANDS.into_iter().find(|name| head.last().is_some_and(|last| last == name))
    else {
        return head.into_iter().chain(arguments).collect();
    };

    let (mut flags, mut peer, mut url, mut last) = (Vec::<OsString>::new(), None, None, None);
    let mut is_old = false;
    while let Some(word) = arguments.next() {
        let name = word
            .to_str()
            .and_then(|it| it.strip_prefix("--"))
            .map(|it| it.replace('-', "").to_lowercase());
        let renamed =
            match (name.as_deref().or(word.to_str().filter(|it| it.starts_with('-'))), command) {
                (Some(""), _) => {
                    flags.extend([word].into_iter().chain(arguments.by_ref()));
                    break;
                }
                (Some("peer"), _) => {
                    peer = arguments.next();
                    continue;
                }
                (Some("peerurl"), _) => {
                    url = arguments.next();
                    continue;
                }
                (Some("message" | "-m"), _) | (Some("taskid"), "status" | "cancel") => {
                    (last, is_old) = (arguments.next(), command != "bench");
                    continue;
                }
                (Some("stream"), "send") => {
                    command = "stream";
                    continue;
                }
                (Some("timeoutms"), _) => {
                    flags.extend(["--timeout".into(), with_unit(arguments.next())]);
                    continue;
                }
                (Some("poll" | "pollms"), _) => {
                    flags.extend(["--poll".into(), with_unit(arguments.next())]);
                    continue;
                }
                (Some("fileuri" | "filepath"), _) => {
                    is_old = true;
                    "--file"
                }
                (Some("-c"), "bench") => {
                    let value = arguments.next().unwrap_or_default();
                    flags.extend([
                        if is_number(&value) { "--concurrency".into() } else { word },
                        value,
                    ]);
                    continue;
                }
                (Some("taskid"), _) => "--task",
                (Some("contextid"), _) => "--context",
                (Some("agentid"), _) => "--agent-id",
                (Some("nonblocking"), _) => "--non-blocking",
                _ => {
                    flags.push(word);
                    continue;
                }
            };
        flags.push(renamed.into());
    }
    let target = peer.or(url).or(peer_url.filter(|_| is_old));
    head.pop();
    // The text may begin with a dash.
    let last = last.into_iter().flat_map(|last| ["--".into(), last]);
    match (target, last.clone().next()) {
        (Some(target), Some(_)) => head
            .into_iter()
            .chain([command.into()])
            .chain(flags)
            .chain(["--".into(), target])
            .chain(last.skip(1))
            .collect(),
        (target, _) => head
            .into_iter()
            .chain([command.into()])
            .chain(target)
            .chain(flags)
            .chain(last)
            .collect(),
    }
}

fn is_number(word: &OsString) -> bool {
    word.to_str().is_some_and(|it| it.parse::<u64>().is_ok())
}

fn with_unit(value: Option<OsString>) -> OsString {
    let mut value = value.unwrap_or_default();
    if is_number(&value) {
        value.push("ms");
    }
    value
}

#[cfg(test)]
mod tests {
    #[test]
    fn old_command_lines_become_new_ones_and_new_ones_stay() {
        let cases = [
            (
                "send --peer-url u --peer p --message -x --taskId t --timeout-ms 50",
                "send --task t --timeout 50ms -- p -x",
            ),
            (
                "--no-color send --file-path f --stream --context-id c",
                "stream default --file f --context c",
            ),
            (
                "-c status status --task-id t --wait --pollMs 5",
                "-c status status --wait --poll 5ms -- default t",
            ),
            ("bench p -c 5 -m hi -c node.toml", "bench p --concurrency 5 -c node.toml -- hi"),
            ("send echo peer --task t -- --peer", "send echo peer --task t -- --peer"),
            ("invite --name send --peer", "invite --name send --peer"),
        ];
        for (old, new) in cases {
            let words = ["a2a-mesh"].into_iter().chain(old.split(' ')).map(Into::into);
            assert_eq!(
                super::translate(words, Some("default".into()))[1..].join(" ".as_ref()),
                new
            );
        }
    }
}
