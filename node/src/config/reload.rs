//! Which settings a running node can change.

use a2a_mesh_admin::AdminConfig;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_frontend::settings::Server;

use super::Config;

impl Config {
    /// This config with the reloadable settings of `new`, and the tables of `new` in which
    /// something else has changed.
    pub(crate) fn reloaded(&self, new: Self) -> Result<(Self, Vec<&'static str>), ConfigError> {
        // Cards and clients depend on whether there is TLS, so only its files may change.
        let tls = self.server.tls.clone().map(|old| new.server.tls.clone().unwrap_or(old));
        let AdminConfig { token, metrics_token, operators, .. } = new.admin.clone();
        let merged = Self {
            callers: new.callers.clone(),
            issuers: new.issuers.clone(),
            budgets: new.budgets.clone(),
            agents: new.agents.clone(),
            routing: new.routing.clone(),
            server: Server { tls, ..self.server.clone() },
            admin: AdminConfig { token, metrics_token, operators, ..self.admin.clone() },
            ..self.clone()
        };
        // The new file may be safe only with a listener that the node does not have.
        merged.check().map_err(ConfigError)?;

        // The pattern names every table, so that a new one cannot be forgotten. Only commands read aliases.
        macro_rules! differing {
            ($($table:ident)*) => {{
                let Self { $($table,)* routing: _, callers: _, issuers: _, budgets: _, agents: _, aliases: _, folder: _, file: _, invited: _ } = &new;
                [$((stringify!($table), format!("{:?}", merged.$table) != format!("{:?}", $table))),*]
            }};
        }
        let tables = differing!(node store server card admin mesh discovery breaker retry tasks limits push outbound delegation plugin audit log tracing);
        let ignored =
            tables.into_iter().filter(|(_, differs)| *differs).map(|(table, _)| table).collect();
        Ok((merged, ignored))
    }
}
