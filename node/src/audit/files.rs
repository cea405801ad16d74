//! The audit log's files: `audit.jsonl`, and the older `audit.jsonl.1`, `.2` and so on.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use rev_lines::RevLines;
use tokio::sync::{mpsc, oneshot};

use super::Entry;
use crate::config::Config;
use crate::data_dir::private_file;

/// The lines that may wait for the disk. No task waits for the log, so further ones are lost.
const QUEUE: usize = 16_384;
/// After each write, so that a busy node does not pay a wake-up and three system calls a line.
const PAUSE: Duration = Duration::from_millis(20);

enum Job {
    Line(String),
    Flush(oneshot::Sender<()>),
}

pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub(super) fn start(config: &Config) -> anyhow::Result<Self> {
        let path = config.audit_path();
        let file = open(&path).map_err(|error| {
            anyhow!("cannot write the audit log {}: {error}; change audit.path", path.display())
        })?;
        let log =
            Log { path, file, max_size: config.audit.max_size.as_u64(), keep: config.audit.keep };
        let (sender, jobs) = mpsc::channel(QUEUE);
        std::thread::Builder::new().name("audit".into()).spawn(|| log.serve(jobs))?;
        Ok(Self(sender))
    }

    pub(super) fn write(&self, line: String) {
        if self.0.try_send(Job::Line(line)).is_err() {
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
    path: PathBuf,
    file: File,
    max_size: u64,
    keep: u16,
}

impl Log {
    fn serve(mut self, mut jobs: mpsc::Receiver<Job>) {
        let (mut batch, mut is_failing) = (Vec::new(), false);
        while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
            if batch.len() == QUEUE {
                tracing::error!("the audit log cannot keep up, and may be losing lines");
            }
            let (mut text, mut lines, mut waiting) = (String::new(), 0, Vec::new());
            for job in batch.drain(..) {
                match job {
                    Job::Line(line) => (text, lines) = (text + &line + "\n", lines + 1),
                    Job::Flush(done) => waiting.push(done),
                }
            }
            match self.append(&text, is_failing) {
                Err(error) => {
                    count_lost(lines);
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::error!(path = %self.path.display(), %error, "cannot write the audit log; its lines are lost until it can");
                    }
                }
                Ok(()) => is_failing = false,
            }
            waiting.into_iter().for_each(|done| _ = done.send(()));
            std::thread::sleep(PAUSE);
        }
    }

    fn append(&mut self, text: &str, has_failed: bool) -> io::Result<()> {
        let written = self.file.metadata()?;
        // Somebody may have moved or deleted the file.
        if has_failed || !fs::metadata(&self.path).is_ok_and(|named| named.ino() == written.ino()) {
            self.file = open(&self.path)?;
        } else if written.len() > 0
            && !text.is_empty()
            && written.len() + text.len() as u64 > self.max_size
        {
            self.rotate()?;
        }
        self.file.write_all(text.as_bytes())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let if_present = |result: io::Result<()>| {
            result.or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
            })
        };
        if_present(fs::remove_file(numbered(&self.path, self.keep)))?;
        for age in (0..self.keep).rev() {
            if_present(fs::rename(numbered(&self.path, age), numbered(&self.path, age + 1)))?;
        }
        self.file = open(&self.path)?;
        Ok(())
    }
}

/// Ends a line that a crash or a full disk has cut, so that it cannot spoil the next.
fn open(path: &Path) -> io::Result<File> {
    let (mut file, mut last) = (private_file().read(true).open(path)?, *b"\n");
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

/// Every entry that is kept. A line that cannot be read is an absent one.
pub(crate) fn newest_first(path: &Path) -> io::Result<impl Iterator<Item = Option<Entry>> + use<>> {
    let older = (1..=u16::MAX).map_while(|age| File::open(numbered(path, age)).ok());
    let files: Vec<_> = [File::open(path)?].into_iter().chain(older).collect();
    Ok(files.into_iter().flat_map(RevLines::new).map(|line| serde_json::from_str(&line.ok()?).ok()))
}
