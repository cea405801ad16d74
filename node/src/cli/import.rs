//! `import`. It changes none of the files that it reads, and may be run again.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use a2a_mesh_common::settings::read_text;
use anyhow::Context;
use serde_json::{Value, json};

use super::output::{say, say_json};
use crate::config::Config;
use crate::import::{self, OWN_TOKEN_FILE, Translation};

const PREFACE: &str = "# Made by `a2a-mesh import` from the settings of openclaw-a2a-gateway.\n\n";

#[derive(clap::Args)]
pub(super) struct Args {
    /// OpenClaw's config, usually ~/.openclaw/openclaw.json
    #[arg(long, value_name = "OPENCLAW_JSON")]
    from: PathBuf,
    /// The node's config to write. One from an earlier import is kept
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The scripts' aliases [default: a2a-peers.json beside --from]
    #[arg(long, value_name = "FILE")]
    peers: Option<PathBuf>,
}

pub(super) async fn run(Args { from, out, peers }: Args, json: bool) -> anyhow::Result<ExitCode> {
    let from = std::path::absolute(from)?;
    let out = std::path::absolute(out)?;
    let beside = |name: &str| {
        [from.with_file_name(name)]
            .into_iter()
            .chain(std::env::home_dir().map(|home| home.join(".openclaw").join(name)))
            .find(|it| it.exists())
    };
    let aliases =
        peers.or_else(|| beside("a2a-peers.json")).map(|path| read_json5(&path)).transpose()?;
    let Translation { config, mut notes, tasks_dir } =
        import::translate(&read_json5(&from)?, &aliases.unwrap_or_default())
            .with_context(|| from.display().to_string())?;

    let text = format!("{PREFACE}{config}");
    let is_written = create(&out, &text, |draft| Ok(Config::load(Some(draft)).map(drop)?))?;
    let kept =
        if is_written { text.clone() } else { read_text(&out).map_err(anyhow::Error::msg)? };
    // The tasks would go into the store of a node that has neither their owner nor their agent.
    anyhow::ensure!(
        kept.contains(PREFACE.trim_end()),
        "{} exists, and was not made by import; give --out a path in a new folder",
        out.display()
    );
    if kept != text {
        notes.push(format!(
            "{} exists and differs, so it is kept; remove it to have it written again",
            out.display()
        ));
    }
    create(
        &out.with_file_name(OWN_TOKEN_FILE),
        &format!("{}\n", hex::encode(rand::random::<[u8; 32]>())),
        |_| Ok(()),
    )?;

    let folder = tasks_dir
        .map(|folder| from.with_file_name("").join(folder))
        .or_else(|| beside("a2a-tasks"));
    let (imported, known) = match folder {
        Some(folder) => import::tasks(&folder, &Config::load(Some(&out))?, &mut notes).await?,
        None => (0, 0),
    };
    if json {
        say_json(
            &json!({ "config": out, "written": is_written, "tasksImported": imported, "tasksKnown": known, "notes": notes }),
        );
    } else {
        notes.iter().for_each(|note| say(format_args!("note: {note}")));
        let verb = if is_written { "wrote" } else { "kept" };
        let out = out.display();
        say(format_args!("{verb} {out}; tasks imported: {imported}, there already: {known}"));
        say(format_args!(
            "Disable the a2a-gateway plugin, restart OpenClaw, and run: a2a-mesh run --config {out}"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn read_json5(path: &Path) -> anyhow::Result<Value> {
    json5::from_str(&read_text(path).map_err(anyhow::Error::msg)?)
        .with_context(|| format!("{} is not JSON5", path.display()))
}

/// Writes a file that only its owner can read, unless there is one. Returns whether it did.
fn create(
    path: &Path,
    text: &str,
    check: impl Fn(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let folder = path.with_file_name("");
    let unwritable = || format!("cannot write {}", path.display());
    let mut draft = std::fs::create_dir_all(&folder)
        .and_then(|()| tempfile::NamedTempFile::new_in(&folder))
        .with_context(unwritable)?;
    draft.write_all(text.as_bytes()).with_context(unwritable)?;
    check(draft.path()).context("the plugin's settings make no valid config")?;
    draft.persist_noclobber(path).with_context(unwritable)?;
    Ok(true)
}
