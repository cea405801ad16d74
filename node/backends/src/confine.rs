//! Keeps a program from the node's secrets, store and process, and from other turns' files.
//!
//! The node runs itself with a [`Plan`]. That process gives up its rights, and becomes the program.
//! A thread of the node could not do it: while it lived, the program could read the node's memory.

#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod namespaces;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::LazyLock;
use std::{env, fmt, fs};

use a2a_mesh_common::data_dir::DataDir;
use a2a_mesh_proto::json;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

const FLAG: &str = "--confined";
/// It stays the running binary when an upgrade replaces the file.
const OWN_BINARY: &str = "/proc/self/exe";
/// What a shell exits with when it cannot run a program.
const CANNOT_RUN: u8 = 126;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Means {
    Namespaces,
    Landlock,
}

impl fmt::Display for Means {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "user namespaces",
            Self::Landlock => "Landlock",
        })
    }
}

impl Means {
    /// Namespaces come first, since they hide no more than they must. Containers forbid them.
    pub fn available() -> Result<Self, String> {
        static FOUND: LazyLock<Result<Means, String>> = LazyLock::new(|| {
            Means::Namespaces.trial().or_else(|first| {
                Means::Landlock.trial().map_err(|second| format!("{first}; {second}"))
            })
        });
        FOUND.clone()
    }

    /// Only trying tells: some systems grant a namespace, and then refuse a mount in it.
    fn trial(self) -> Result<Self, String> {
        let folder = "/dev".into();
        let files = vec!["/etc/passwd".into()];
        let plan = Plan {
            means: self,
            folder,
            files,
            audit: None,
            kept: vec![],
            way: BTreeSet::new(),
            mark: String::new(),
        };
        let output = plan
            .command()
            .stdin(Stdio::null())
            .output()
            .map_err(|error| format!("{self}: {error}"))?;
        let problem = || String::from_utf8_lossy(&output.stderr).trim().to_owned();
        output.status.success().then_some(self).ok_or_else(problem)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    means: Means,
    /// What is hidden.
    folder: PathBuf,
    files: Vec<PathBuf>,
    audit: Option<PathBuf>,
    /// The folders inside `folder` that the program may use.
    kept: Vec<PathBuf>,
    /// Every folder and link that leads to something hidden. A program that replaced one would
    /// choose what the node reads next.
    #[serde(skip)]
    way: BTreeSet<PathBuf>,
    /// It goes before the reason why the program has not been started. No program knows it, so none
    /// can have its turn run again by saying so.
    mark: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(
        "this system cannot confine its program ({0}); if it may read the node's secrets and tasks, set confine = false"
    )]
    Unavailable(String),
    #[error(
        "its program may not see the data folder, which is its working_dir; change one of them, or set confine = false"
    )]
    WorksInDataFolder,
}

impl Plan {
    pub(crate) fn new(settings: &Settings, working_dir: Option<&Path>) -> Result<Self, PlanError> {
        let folder = real(&settings.data_dir);
        let working_dir = working_dir.map(real);
        let is_hidden = |it: &PathBuf| {
            let others = [DataDir::work(&folder), DataDir::sessions(&folder)];
            *it == folder || others.iter().any(|other| it.starts_with(other))
        };
        if working_dir.as_ref().is_some_and(is_hidden) {
            return Err(PlanError::WorksInDataFolder);
        }
        Ok(Self {
            means: Means::available().map_err(PlanError::Unavailable)?,
            folder: settings.data_dir.clone(),
            way: BTreeSet::new(),
            mark: hex::encode(rand::random::<[u8; 16]>()),
            files: settings.secret_files.clone(),
            audit: Some(settings.audit_path.clone()),
            kept: Vec::from_iter(working_dir),
        })
    }

    /// The files that it hides beside the data folder.
    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.files
    }

    /// The home folder for a program whose user has `home`. Packages make that the data folder.
    pub(crate) fn home(&mut self, home: &Path) -> PathBuf {
        let folder = real(&self.folder);
        let home = if real(home) == folder { DataDir::home(&folder) } else { home.into() };
        self.kept.push(home.clone());
        home
    }

    /// What the program cannot do in its own working folder, and the cure.
    pub(crate) fn hindrance(&self) -> Option<&'static str> {
        let holds_data = self
            .kept
            .first()
            .is_some_and(|it| self.folder.ancestors().any(|above| real(above) == *it));
        (matches!(self.means, Means::Landlock) && holds_data).then_some(
            "under Landlock its program can neither list nor add to its working_dir, which holds the data folder; \
             if it must, move it to a folder of its own and set working_dir",
        )
    }

    /// Runs `program`, which may use the folder of its `turn`.
    pub(crate) fn run(&self, program: &Path, turn: &Path) -> Command {
        let mut plan = self.clone();
        plan.kept.push(turn.into());
        let mut command = plan.command();
        command.arg(program);
        command
    }

    /// Why the program was never started, if that is what its `stderr` says.
    pub(crate) fn failure_in<'a>(&self, stderr: &'a str) -> Option<&'a str> {
        stderr.strip_prefix(&self.mark)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(OWN_BINARY);
        command.arg0("a2a-mesh").arg(FLAG).arg(json::encode(self));
        command
    }

    /// Follows links, as they are now, and leaves out what needs no treatment.
    fn resolved(self) -> io::Result<Self> {
        let folder = fs::canonicalize(&self.folder)?;
        let mut files = self.files;
        files.extend(self.audit.iter().flat_map(|it| a2a_mesh_audit::all_files(it)));
        let mut way = BTreeSet::new();
        files.iter().chain([&self.folder]).for_each(|path| add_way(path, &mut way));
        let kept: Vec<_> =
            self.kept.iter().map(|it| real(it)).filter(|it| it.starts_with(&folder)).collect();
        kept.iter().try_for_each(fs::create_dir_all)?;
        let is_visible = |file: &PathBuf| {
            !file.starts_with(&folder) || kept.iter().any(|it| file.starts_with(it))
        };
        let files: Vec<_> =
            files.iter().map(|it| real(it)).filter(|it| it.is_file() && is_visible(it)).collect();
        way.retain(|it| (it.is_dir() || it.is_symlink()) && is_visible(it));
        Ok(Self { folder, files, audit: None, kept, way, ..self })
    }

    /// The turn's folder, if Landlock leaves the program no use of the usual one for temporary files.
    fn scratch(mut self) -> Option<PathBuf> {
        let is_closed =
            matches!(self.means, Means::Landlock) && self.way.contains(&real(&env::temp_dir()));
        self.kept.pop().filter(|_| is_closed)
    }

    #[cfg(target_os = "linux")]
    fn enter(&self) -> io::Result<()> {
        use rustix::thread::{
            CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
        };

        match self.means {
            Means::Namespaces => {
                namespaces::enter(self).and_then(|()| landlock::keep_signals_inside())?
            }
            Means::Landlock => landlock::enter(self)?,
        }
        // With these, a program could undo the rest. systemd forbids the call where there are none.
        if !capabilities(None)?.permitted.is_empty() {
            let none = CapabilitySet::empty();
            set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
        }
        Ok(set_no_new_privs(true)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn enter(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Adds each entry that the system passes when it looks `path` up.
fn add_way(path: &Path, way: &mut BTreeSet<PathBuf>) {
    for (parent, name) in path.ancestors().filter_map(|it| it.parent().zip(it.file_name())) {
        let parent = real(parent);
        if way.insert(parent.join(name))
            && let Ok(target) = fs::read_link(parent.join(name))
        {
            add_way(&parent.join(target), way);
        }
    }
}

/// A path that does not exist yet stays as it is.
fn real(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// If this process was started with a plan, it becomes the program, or returns how to exit.
pub fn enter_if_asked() -> Option<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    arguments.next().filter(|first| first == OsStr::new(FLAG))?;
    let plan: Plan = serde_json::from_slice(arguments.next()?.as_encoded_bytes()).ok()?;
    let means = plan.means;
    let mark = plan.mark.clone();
    let problem = match (
        plan.resolved().and_then(|plan| plan.enter().map(|()| plan.scratch())),
        arguments.next(),
    ) {
        (Err(error), _) => format!("cannot use {means}: {error}"),
        (Ok(_), None) => return Some(ExitCode::SUCCESS),
        (Ok(scratch), Some(program)) => {
            let scratch = scratch.map(|it| ("TMPDIR", it));
            let error = Command::new(&program).args(arguments).envs(scratch).exec();
            format!("cannot run {}: {error}", program.display())
        }
    };
    let _ = writeln!(io::stderr(), "{mark}{problem}");
    Some(CANNOT_RUN.into())
}
