//! Writes to the terminal. Text from agents and peers must stay text there.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdout};

use comfy_table::{Table, presets};
use serde::Serialize;

/// A pipe gets every byte, since it may be the agent's product.
fn write(mut output: impl Write + IsTerminal, text: &str) {
    let text = if output.is_terminal() { harmless(text) } else { text.to_owned() };
    // A reader that has gone, such as `head`, is no error.
    let _ = output.write_all(text.as_bytes()).and_then(|()| output.flush());
}

/// Control characters could move the cursor, retitle the window or fill the clipboard.
fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

pub(super) fn put(text: &str) {
    write(stdout().lock(), text);
}

pub(super) fn say(line: impl Display) {
    put(&format!("{line}\n"));
}

pub(crate) fn note(line: impl Display) {
    write(stderr().lock(), &format!("{line}\n"));
}

pub(super) fn say_json(value: &impl Serialize) {
    say(a2a_mesh_proto::json::encode(value));
}

pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = Table::new();
    // A line break in a caller's text must not pass for another row.
    let rows = rows.into_iter().map(|row| row.map(|cell| cell.replace(char::is_control, " ")));
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say(table.trim_fmt());
}

/// How long ago that was, in its two largest units.
pub(super) fn ago(time: jiff::Timestamp) -> String {
    let seconds = time.duration_until(jiff::Timestamp::now()).as_secs().max(0).unsigned_abs();
    let exact = humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string();
    Vec::from_iter(exact.split(' ').take(2)).join(" ")
}

pub(super) fn millis(duration: std::time::Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_do_not_reach_a_terminal() {
        assert_eq!(super::harmless("a\x1b]0;x\x07\u{9b}\r\n\tb\r"), "a�]0;x��\n\tb�");
    }
}
