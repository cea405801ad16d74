//! `backup` and `restore`. A backup is a tar file of the node's key, certificate and store.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use a2a_mesh_common::data_dir::{ADMISSION_FILE, DataDir, KEY_FILE, LOCK_FILE};
use a2a_mesh_store::{FolderStore, STORE_FILE};
use anyhow::{Context, ensure};

use super::output::say;
use crate::config::Config;

/// The key comes last: a folder that has it is whole.
const FILES: [&str; 3] = [STORE_FILE, ADMISSION_FILE, KEY_FILE];

#[derive(clap::Args)]
pub(super) struct BackupArgs {
    /// The file to write. It holds the node's key and its callers' messages
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(clap::Args)]
pub(super) struct RestoreArgs {
    /// A file that `backup` wrote
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    /// Let queued and waiting tasks go on. Safe only if the node has not run since the backup
    #[arg(long)]
    keep_unfinished: bool,
}

pub(super) fn backup(config: &Config, BackupArgs { out }: &BackupArgs) -> anyhow::Result<ExitCode> {
    let data = config.data_dir();
    ensure!(
        config.store.url.is_none(),
        "this node's tasks are in the database of store.url; back that up with PostgreSQL's own tools"
    );
    let out = std::path::absolute(out)?;
    let has_key = DataDir::stored_key(&data)?.is_some();
    ensure!(has_key, "{} is no node's data folder; give the node's --config", data.display());
    // Or a nightly backup would replace the last good one.
    FolderStore::check(&data)?;
    let draft = || {
        tempfile::NamedTempFile::new_in(out.parent().unwrap_or(&out))
            .with_context(|| format!("cannot write {}", out.display()))
    };
    let store = draft()?;
    let mut archive = tar::Builder::new(draft()?);
    FolderStore::copy(&data, store.path()).context("cannot copy the store")?;
    for name in FILES {
        let path = if name == STORE_FILE { store.path().into() } else { data.join(name) };
        if path.exists() {
            archive
                .append_path_with_name(&path, name)
                .with_context(|| format!("cannot add {name} to the backup"))?;
        }
    }
    let archive = archive.into_inner()?;
    archive.as_file().sync_all()?;
    archive.persist(&out).with_context(|| format!("cannot write {}", out.display()))?;
    say(format_args!("backed up {} to {}", data.display(), out.display()));
    Ok(ExitCode::SUCCESS)
}

pub(super) fn restore(
    config: &Config,
    RestoreArgs { from, keep_unfinished }: &RestoreArgs,
) -> anyhow::Result<ExitCode> {
    let path = config.data_dir();
    let _locked = DataDir::open(&path)?;
    let is_empty =
        !FolderStore::exists_in(&path) && FILES.iter().all(|name| !path.join(name).exists());
    ensure!(is_empty, "{} holds a node already; move that folder away first", path.display());
    let unpacked = tempfile::tempdir_in(&path)?;
    let unfinished = unpack(from, unpacked.path(), *keep_unfinished)
        .with_context(|| format!("{} is not a whole backup", from.display()))?;
    // root may be restoring for the service's user.
    let owner = std::fs::metadata(&path)?;
    for name in FILES.into_iter().filter(|name| unpacked.path().join(name).exists()) {
        std::fs::rename(unpacked.path().join(name), path.join(name))?;
    }
    for name in FILES.into_iter().chain([LOCK_FILE]).filter(|name| path.join(name).exists()) {
        std::os::unix::fs::chown(path.join(name), Some(owner.uid()), None)?;
    }
    File::open(&path)?.sync_all()?;
    say(format_args!(
        "restored {}\nThe node that the backup is from must never run again. Open invites are void. \
         If this is the only core node, repeat every `revoke` that came after the backup, \
         by the node's key if it joined after the backup too.",
        path.display()
    ));
    report_unfinished(unfinished);
    Ok(ExitCode::SUCCESS)
}

pub(super) fn report_unfinished(count: usize) {
    if count > 0 {
        say(format_args!(
            "Unfinished tasks in the backup: {count}. They may have gone on since, so each fails with an unknown \
             outcome unless its worker or agent can say how. If nothing has run since the backup, restore it anew with --keep-unfinished."
        ));
    }
}

/// Returns how many tasks it has marked as unfinished.
fn unpack(backup: &Path, folder: &Path, keeps_unfinished: bool) -> anyhow::Result<usize> {
    for entry in tar::Archive::new(File::open(backup)?).entries()? {
        // Its own error would quote the file.
        let mut entry = entry.ok().context("it is damaged, or no tar file")?;
        if let Some(name) = FILES.into_iter().find(|name| *entry.path_bytes() == *name.as_bytes()) {
            let mut file = a2a_mesh_common::data_dir::private_file().open(folder.join(name))?;
            ensure!(std::io::copy(&mut entry, &mut file)? == entry.size(), "{name} is cut short");
            file.sync_all()?;
        }
    }
    let key = DataDir::stored_key(folder)?.filter(|_| folder.join(STORE_FILE).exists());
    Ok(FolderStore::mark_restored(
        folder,
        &key.context("it lacks the key or the store")?,
        keeps_unfinished,
    )?)
}
