//! A program that the node runs for an agent: its environment, its confinement and its start.

mod group;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use a2a_mesh_common::settings::ConfigError;
use tokio::process::Command;

pub(crate) use self::group::Group;
use crate::AgentConfig;
use crate::confine::Plan;
use crate::settings::Settings;

/// All that a program inherits. Any other variable may hold one of the node's secrets.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"];
pub(crate) const STDERR_TAIL_BYTES: usize = 2048;

pub(crate) struct Program {
    arguments: Vec<String>,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    /// Where a name with a `/` starts from.
    base: PathBuf,
    pub(crate) confinement: Option<Plan>,
}

impl Program {
    /// `working_dir` is absent for a program that works in a folder which the node makes.
    pub(crate) fn new(
        agent: &AgentConfig,
        settings: &Settings,
        working_dir: Option<&Path>,
    ) -> Result<Self, ConfigError> {
        let inherited =
            INHERITED.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        let mut environment: BTreeMap<_, _> = inherited.collect();
        for (name, secret) in &agent.env {
            let value =
                secret.value(&settings.folder, &format!("env.{name} of agent {}", agent.name))?;
            environment.insert(name.into(), value.into());
        }
        let plan = agent.confine.unwrap_or(true).then(|| Plan::new(settings, working_dir));
        let confinement = plan
            .transpose()
            .map_err(|error| ConfigError(format!("agent {}: {error}", agent.name)))?;
        let base = working_dir.unwrap_or(&settings.folder).into();
        Ok(Self { arguments: agent.command.clone(), environment, base, confinement })
    }

    /// Whether the two would start alike.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.arguments, &self.environment) == (&other.arguments, &other.environment)
            && self.confinement.as_ref().map(Plan::hidden)
                == other.confinement.as_ref().map(Plan::hidden)
    }

    pub(crate) fn name(&self) -> &str {
        self.arguments.first().map_or("", String::as_str)
    }

    pub(crate) fn find(&self) -> Result<PathBuf, String> {
        if !self.base.is_dir() {
            return Err(format!("its working_dir, {}, is no folder", self.base.display()));
        }
        let search = self.environment.get(OsStr::new("PATH"));
        which::which_in(self.name(), search, &self.base)
            .map_err(|_| format!("there is no program {} that can be run", self.name()))
    }

    /// With pipes, and in a [`Group`] of its own. It may use `folder`, though that is in the data folder.
    pub(crate) fn command(&self, folder: &Path) -> Result<Command, String> {
        let program = self.find()?;
        let mut command = Command::from(match &self.confinement {
            Some(plan) => plan.run(&program, folder),
            None => std::process::Command::new(program),
        });
        command
            .args(self.arguments.iter().skip(1))
            .current_dir(&self.base)
            .env_clear()
            .envs(&self.environment)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        Ok(command)
    }

    /// Why it was never started, if that is what its `stderr` says.
    pub(crate) fn failure_in<'a>(&self, stderr: &'a str) -> Option<&'a str> {
        self.confinement.as_ref()?.failure_in(stderr)
    }
}
