//! The files and folders that a config names.

use std::path::{Path, PathBuf};

use a2a_mesh_backends::AgentConfig;
use a2a_mesh_common::settings::Secret;
use a2a_mesh_common::tls::Tls;

use super::Config;

impl Config {
    /// What no program that the node runs may see, apart from the data folder and the audit log.
    pub(crate) fn secret_files(&self) -> Vec<PathBuf> {
        let key = self.certificates().map(|tls| &*tls.key);
        let database_key = self.database().ok().flatten().and_then(|it| it.key_file);
        let named =
            self.secrets().filter_map(Secret::file).chain(key).chain(database_key.as_deref());
        // A program that could change an issuer's keys could sign in as anyone.
        let named = named.chain(self.issuers.iter().flat_map(|it| it.jwks_file.as_deref()));
        named.map(|path| self.folder.join(path)).chain(self.file.clone()).collect()
    }

    fn certificates(&self) -> impl Iterator<Item = &Tls> {
        self.server.tls.iter().chain(self.agents.iter().flat_map(|it| &it.client_cert))
    }

    fn secrets(&self) -> impl Iterator<Item = &Secret> {
        ([
            &self.mesh.secret,
            &self.mesh.previous_secret,
            &self.store.url,
            &self.admin.token,
            &self.admin.metrics_token,
        ]
        .into_iter()
        .flatten())
        .chain(self.admin.operators.iter().map(|operator| &operator.token))
        .chain(self.callers.iter().flat_map(|caller| caller.tokens()))
        .chain(self.tracing.headers.values())
        .chain(self.aliases.iter().flat_map(|alias| &alias.token))
        .chain(self.agents.iter().flat_map(AgentConfig::secrets))
    }

    /// Only a shell fills in `~` and variables.
    pub(super) fn check_paths(&self) -> Result<(), String> {
        let tls = self.certificates().flat_map(|tls| [&tls.cert, &tls.key]);
        let tls = tls.chain(self.issuers.iter().flat_map(|it| &it.jwks_file));
        let folders = self.agents.iter().flat_map(|it| [&it.working_dir, &it.media_dir]).flatten();
        let settings =
            [&self.node.data_dir].into_iter().chain(&self.audit.path).chain(&self.outbound.ca_file);
        // What follows these is meant for a shell, here or on another machine.
        let is_own =
            |word: &&String| !["-c", "ssh"].contains(&word.rsplit('/').next().unwrap_or_default());
        let programs = self.agents.iter().flat_map(|it| it.command.iter().take_while(is_own));
        let programs = programs.filter(|it| it.starts_with("~/") || it.starts_with("$HOME/"));
        let mut paths = (settings.chain(tls).chain(folders).map(PathBuf::as_path))
            .chain(self.secrets().filter_map(Secret::file))
            .chain(programs.map(Path::new));
        match paths.find(|path| path.to_string_lossy().starts_with(['~', '$'])) {
            Some(path) => Err(format!(
                "in {path:?}, ~ does not mean the home folder, nor $ a variable; write the whole path"
            )),
            None => Ok(()),
        }
    }
}
