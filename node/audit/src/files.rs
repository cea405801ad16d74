//! The audit log's files: `audit.jsonl`, and the older `audit.jsonl.1`, `.2` and so on.
//!
//! Anybody can cause a refusal, so those may take only a share of each file. Further ones go to
//! `audit.jsonl.refusals`, which is rotated by itself.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use a2a_mesh_common::data_dir::private_file;
use a2a_mesh_common::settings::ConfigError;
use itertools::Itertools;
use rev_lines::RevLines;
use tokio::sync::{mpsc, oneshot};

use super::{AuditConfig, Entry, Kind};

/// The lines that may wait for the disk. No task waits for the log, so further ones are lost.
const QUEUE: usize = 16_384;
/// After each write, so that a busy node does not pay a wake-up and three system calls a line.
const PAUSE: Duration = Duration::from_millis(20);
/// Refusals may take one part in this many of a file.
const REFUSALS_SHARE: u64 = 4;

enum Job {
    Line(Kind, String),
    Flush(oneshot::Sender<()>),
}

pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub(super) fn start(config: &AuditConfig, path: PathBuf) -> Result<Self, ConfigError> {
        let file = open(&path).map_err(|error| {
            ConfigError(format!(
                "cannot write the audit log {}: {error}; change audit.path",
                path.display()
            ))
        })?;
        let max_size = config.max_size.as_u64();
        let keep = config.keep;
        let log = Log {
            overflow: Series {
                path: overflow(&path),
                file: None,
                max_size: max_size / REFUSALS_SHARE,
                keep: 1,
            },
            main: Series { path, file: Some(file), max_size, keep },
            refusal_bytes: None,
        };
        let (sender, jobs) = mpsc::channel(QUEUE);
        let thread = std::thread::Builder::new().name("audit".into()).spawn(|| log.serve(jobs));
        thread.map_err(|error| ConfigError(format!("cannot start the audit log: {error}")))?;
        Ok(Self(sender))
    }

    pub(super) fn write(&self, kind: Kind, line: String) {
        if self.0.try_send(Job::Line(kind, line)).is_err() {
            count_lost(1);
        }
    }

    pub(super) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.0.send(Job::Flush(done)).await;
        let _ = flushed.await;
    }
}

struct Log {
    main: Series,
    overflow: Series,
    /// Those of the main file, once they have been counted.
    refusal_bytes: Option<u64>,
}

impl Log {
    fn serve(mut self, mut jobs: mpsc::Receiver<Job>) {
        let mut batch = Vec::new();
        let mut is_failing = false;
        while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
            if batch.len() == QUEUE {
                tracing::error!("the audit log cannot keep up, and may be losing lines");
            }
            let mut texts = [String::new(), String::new()];
            let mut waiting = Vec::new();
            for job in batch.drain(..) {
                match job {
                    Job::Line(kind, line) => {
                        let overflows = kind == Kind::Refusal && !self.takes_refusal(&line);
                        texts[usize::from(overflows)].extend([&line, "\n"]);
                    }
                    Job::Flush(done) => waiting.push(done),
                }
            }
            let series = [&mut self.main, &mut self.overflow].into_iter().zip(texts);
            for (index, (series, text)) in
                series.enumerate().filter(|(_, (_, text))| !text.is_empty())
            {
                match series.append(&text) {
                    Err(error) => {
                        count_lost(text.lines().count() as u64);
                        if !std::mem::replace(&mut is_failing, true) {
                            tracing::error!(path = %series.path.display(), %error, "cannot write the audit log; its lines are lost until it can");
                        }
                    }
                    Ok(is_new) => {
                        is_failing = false;
                        self.refusal_bytes.take_if(|_| is_new && index == 0);
                    }
                }
            }
            waiting.into_iter().for_each(|done| _ = done.send(()));
            std::thread::sleep(PAUSE);
        }
    }

    fn takes_refusal(&mut self, line: &str) -> bool {
        let taken = self.refusal_bytes.get_or_insert_with(|| refusal_bytes(&self.main.path));
        *taken += line.len() as u64 + 1;
        *taken <= self.main.max_size / REFUSALS_SHARE
    }
}

fn refusal_bytes(path: &Path) -> u64 {
    let lines = File::open(path)
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines
        .filter(|line| line.contains(r#""type":"refusal""#))
        .map(|line| line.len() as u64 + 1)
        .sum()
}

/// A file and its older ones.
struct Series {
    path: PathBuf,
    /// Absent before the first write, and after one that failed.
    file: Option<File>,
    max_size: u64,
    keep: u16,
}

impl Series {
    /// Returns whether it had to open a file.
    fn append(&mut self, text: &str) -> io::Result<bool> {
        // Somebody may have moved or deleted the file.
        let named = fs::metadata(&self.path).ok();
        let is_named = |file: &File| {
            file.metadata().is_ok_and(|it| named.as_ref().map(MetadataExt::ino) == Some(it.ino()))
        };
        let mut current = self.file.take().filter(is_named);
        if named.is_some_and(|it| it.len() > 0 && it.len() + text.len() as u64 > self.max_size) {
            current = None;
            self.rotate()?;
        }
        let is_new = current.is_none();
        let mut file = current.map_or_else(|| open(&self.path), Ok)?;
        file.write_all(text.as_bytes())?;
        self.file = Some(file);
        Ok(is_new)
    }

    fn rotate(&self) -> io::Result<()> {
        let if_present = |result: io::Result<()>| {
            result.or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
            })
        };
        if_present(fs::remove_file(numbered(&self.path, self.keep)))?;
        for age in (0..self.keep).rev() {
            if_present(fs::rename(numbered(&self.path, age), numbered(&self.path, age + 1)))?;
        }
        Ok(())
    }
}

/// Ends a line that a crash or a full disk has cut, so that it cannot spoil the next.
fn open(path: &Path) -> io::Result<File> {
    let mut file = private_file().read(true).open(path)?;
    let mut last = *b"\n";
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    if last != *b"\n" {
        // A node must start on a full disk.
        let _ = file.write_all(b"\n");
    }
    Ok(file)
}

fn numbered(path: &Path, age: u16) -> PathBuf {
    if age == 0 { path.into() } else { path.with_added_extension(age.to_string()) }
}

fn count_lost(lines: u64) {
    metrics::counter!("a2a_mesh_audit_failures_total").increment(lines);
}

fn overflow(path: &Path) -> PathBuf {
    path.with_added_extension("refusals")
}

/// Those of a series that exist, the newest first.
fn files(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let path = path.to_owned();
    (0..=u16::MAX).map(move |age| numbered(&path, age)).take_while(|path| path.exists())
}

pub fn all_files(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    files(path).chain(files(&overflow(path)))
}

/// Every entry that is kept. A line that cannot be read is an absent one.
pub fn newest_first(path: &Path) -> io::Result<impl Iterator<Item = Option<Entry>> + use<>> {
    let entries = |path: &Path| {
        let files = files(path).map(File::open).collect::<io::Result<Vec<_>>>()?;
        let entry = |line: Result<String, _>| serde_json::from_str::<Entry>(&line.ok()?).ok();
        io::Result::Ok(files.into_iter().flat_map(RevLines::new).map(entry))
    };
    fs::metadata(path)?;
    let is_first = |a: &Option<Entry>, b: &Option<Entry>| {
        a.as_ref().is_none_or(|a| b.as_ref().is_some_and(|b| a.ts >= b.ts))
    };
    Ok(entries(path)?.merge_by(entries(&overflow(path))?, is_first))
}
