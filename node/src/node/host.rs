//! What the admin listener may ask of this process: its config, its data folder, and `doctor`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::process::Stdio;
use std::sync::Arc;

use a2a_mesh_admin::{Host, Loaded, Pending, Tokens};
use a2a_mesh_common::data_dir::{DRAINED_FILE, DataDir};
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_frontend::Callers;
use a2a_mesh_network::MeshSecret;
use arc_swap::ArcSwap;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::config::Config;
use crate::dns_sd::Registry;

pub(super) struct Process {
    /// As it was at the start.
    pub(super) config: Config,
    secret: Option<MeshSecret>,
    loaded: ArcSwap<Loaded>,
    /// A digest of all that a reload replaces.
    reloadable: ArcSwap<String>,
    data_dir: Arc<DataDir>,
    registry: Arc<Registry>,
    doctor: Mutex<()>,
}

impl Process {
    pub(super) fn new(
        config: Config,
        secret: Option<MeshSecret>,
        data_dir: Arc<DataDir>,
        registry: Arc<Registry>,
    ) -> Result<Self, ConfigError> {
        let (loaded, reloadable) = describe(&config)?;
        let (loaded, reloadable) =
            (ArcSwap::from_pointee(loaded), ArcSwap::from_pointee(reloadable));
        Ok(Self {
            config,
            secret,
            loaded,
            reloadable,
            data_dir,
            registry,
            doctor: Mutex::default(),
        })
    }

    /// The running config with the file's reloadable settings, and the tables in which the file has other changes.
    pub(super) fn read_again(&self) -> Result<(Config, Vec<&'static str>), ConfigError> {
        let no_file = || ConfigError("the node was started with no --config".into());
        let mut file = Config::load(Some(self.config.file.as_deref().ok_or_else(no_file)?))?;
        self.config.invited.iter().for_each(|invited| file.accept(invited));
        let has_new_secret = file.mesh_secret()? != self.secret;
        let (config, mut ignored) = self.config.reloaded(file)?;
        ignored.extend((has_new_secret && !ignored.contains(&"mesh")).then_some("mesh"));
        Ok((config, ignored))
    }

    pub(super) fn note_reload(&self, config: &Config) -> Result<(), ConfigError> {
        let (loaded, reloadable) = describe(config)?;
        self.loaded.store(loaded.into());
        self.reloadable.store(reloadable.into());
        Ok(())
    }
}

/// Too short to check a guess of a token against.
fn digest(settings: impl Debug) -> String {
    hex::encode(&Sha256::digest(format!("{settings:?}"))[..3])
}

/// Also returns the digest of all that a reload replaces.
fn describe(config: &Config) -> Result<(Loaded, String), ConfigError> {
    let callers = Callers::new(&config.for_frontend(), &config.tls_client()?, None)?;
    let mut tokens = Vec::from_iter(callers.tokens().map(|(name, token)| (name.to_owned(), token)));
    tokens.sort();
    let mut shared = BTreeMap::from([("the routing rules".to_owned(), digest(&config.routing))]);
    for own in tokens.chunk_by(|a, b| a.0 == b.0) {
        shared.insert(format!("caller {}", own[0].0), digest(own));
    }
    shared.extend(config.issuers.iter().map(|it| (format!("issuer {}", it.name), digest(it))));
    shared.extend(config.budgets.iter().map(|it| (format!("budget {}", it.name), digest(it))));
    for agent in config.agents.iter().filter(|agent| agent.share) {
        let mut allow = agent.allow.clone().unwrap_or_else(|| vec!["*".into()]);
        allow.sort();
        shared.insert(format!("the allow list of agent {}", agent.name), digest(allow));
    }
    if config.store.url.is_some() {
        shared.insert("tasks.ttl".into(), digest(config.tasks.ttl));
    }
    let certificate_expiry = config.server.tls.as_ref().and_then(|tls| tls.expiry(&config.folder));
    let operators = Tokens::new(&config.for_admin())?.all();
    let reloadable = digest((
        (&config.callers, &config.issuers, &config.budgets),
        &config.agents,
        &config.routing,
        &tokens,
        operators,
        certificate_expiry,
    ));
    Ok((Loaded { tokens, shared, certificate_expiry }, reloadable))
}

#[async_trait::async_trait]
impl Host for Process {
    fn loaded(&self) -> Arc<Loaded> {
        self.loaded.load_full()
    }

    fn pending(&self) -> Result<Pending, String> {
        if self.config.file.is_none() {
            return Ok(Pending::default());
        }
        let (config, ignored) = self.read_again().map_err(|error| error.0)?;
        let (_, reloadable) = describe(&config).map_err(|error| error.0)?;
        let for_restart = ignored.into_iter().map(Into::into).collect();
        Ok(Pending { for_restart, for_reload: reloadable != **self.reloadable.load() })
    }

    /// In a process of its own, since closing a file of the store in this one would drop SQLite's locks.
    async fn doctor(&self) -> Result<Value, String> {
        let _one_at_a_time = self.doctor.lock().await;
        // An upgrade may have replaced the file.
        let program = if cfg!(target_os = "linux") {
            Ok("/proc/self/exe".into())
        } else {
            std::env::current_exe()
        };
        let mut doctor = Command::new(program.map_err(|error| error.to_string())?);
        doctor
            .args(["doctor", "--json"])
            .env_remove("A2A_MESH_ADMIN")
            .env_remove("A2A_MESH_ADMIN_TOKEN");
        self.config.file.iter().for_each(|file| _ = doctor.arg("--config").arg(file));
        let output = doctor.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.map_err(|error| format!("it cannot run doctor: {error}"))?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            format!("its doctor has failed: {}", String::from_utf8_lossy(&output.stderr).trim())
        })
    }

    fn note_drained(&self, is_drained: bool) -> Result<(), String> {
        let noted = if is_drained {
            self.data_dir.write(DRAINED_FILE, b"")
        } else {
            self.data_dir.remove(DRAINED_FILE)
        };
        noted.map_err(|error| error.to_string())
    }

    fn refused_agents(&self) -> Vec<(String, String)> {
        self.registry.refused()
    }
}
