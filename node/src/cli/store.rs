//! `store move` and `store restored`.

use std::process::ExitCode;

use a2a_mesh_backends::AgentConfig;
use a2a_mesh_common::data_dir::{ADMISSION_FILE, DataDir};
use a2a_mesh_store::{Address, AgentOfNode, Database, FolderStore, Moved, Mover};
use anyhow::{Context as _, ensure};
use indicatif::ProgressBar;
use serde_json::json;

use super::Context;
use super::backup::report_unfinished;
use super::output::{say, say_json};
use crate::node::store_keys;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Bring a stopped core node's tasks, keys, conversations and push configs into PostgreSQL
    Move {
        /// The database. Other users can see a command line, so keep a password in the config [default: store.url]
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
    /// Make a database that was restored from a backup safe to start core nodes on
    Restored {
        /// Let queued and waiting tasks go on. Safe only if no node has run since the backup
        #[arg(long)]
        keep_unfinished: bool,
    },
}

pub(super) async fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Move { to } => move_to(context, to).await,
        Command::Restored { keep_unfinished } => restored(context, keep_unfinished).await,
    }
}

async fn restored(
    Context { config, json }: &Context,
    keeps_unfinished: bool,
) -> anyhow::Result<ExitCode> {
    let address =
        config.database()?.context("store.url is not set; for SQLite, use `a2a-mesh restore`")?;
    let unfinished = Database::mark_restored(address, keeps_unfinished).await?;
    if *json {
        say_json(&json!({ "unfinished": unfinished }));
    } else {
        say(format_args!("The core nodes can be started. Open invites are void."));
        report_unfinished(unfinished);
    }
    Ok(ExitCode::SUCCESS)
}

async fn move_to(
    Context { config, json }: &Context,
    to: Option<String>,
) -> anyhow::Result<ExitCode> {
    let address = match to {
        Some(url) => Address::parse(&url, ".".as_ref())?,
        None => config.database()?.context("name the database with --to, or in store.url")?,
    };
    let folder = config.data_dir();
    let key = DataDir::stored_key(&folder)?.filter(|_| FolderStore::exists_in(&folder));
    let key = key.with_context(|| {
        format!("{} has no store to move; give the node's --config", folder.display())
    })?;
    let secret = config.mesh_secret()?;
    ensure!(
        secret.is_some() || !folder.join(ADMISSION_FILE).exists(),
        "an invited node keeps a store of its own"
    );
    let _stopped = DataDir::open(&folder)?;
    let shared = config.for_backends();
    let agent = |agent: &AgentConfig| {
        let settings = agent.settings(&shared);
        (
            agent.name.clone(),
            AgentOfNode { backend: settings.backend(), is_private: !settings.share },
        )
    };
    let agents = config.agents.iter().map(agent).collect();
    let mover =
        Mover::new(&folder, &key, address, &store_keys(secret.as_ref(), &key), agents).await?;
    let bar = ProgressBar::new(mover.count()?);
    let moved = mover.run(|done| bar.set_position(done)).await;
    bar.finish_and_clear();
    let Moved { tasks, known, awaited } = moved?;
    if *json {
        say_json(&json!({ "moved": tasks, "known": known, "awaited": awaited }));
        return Ok(ExitCode::SUCCESS);
    }
    say(format_args!(
        "moved {tasks} tasks; the database had {known} more already\nStart the node with store.url."
    ));
    if !awaited.is_empty() {
        say(format_args!(
            "New keys are refused until these core nodes are moved too, or forgotten: {}",
            awaited.join(", ")
        ));
    }
    Ok(ExitCode::SUCCESS)
}
