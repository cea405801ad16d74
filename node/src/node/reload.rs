//! SIGHUP. Everything new is made first, so a bad file changes nothing.

use std::sync::Arc;

use a2a_mesh_audit::Entry;
use a2a_mesh_backends::Backends;
use anyhow::ensure;

use super::Node;
use super::parts::Reloadable;

impl Node {
    pub(crate) fn reload(&self) {
        let reloaded = self.try_reload();
        let outcome = if reloaded.is_ok() { "ok" } else { "failed" };
        metrics::counter!("a2a_mesh_reloads_total", "outcome" => outcome).increment(1);
        let entry =
            Entry { operation: "reload".into(), source: "SIGHUP".into(), ..Entry::default() };
        self.frontend.audit.administered(entry, reloaded.is_ok());
        match reloaded {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => tracing::error!(
                problem = format!("{error:#}"),
                "the config is not reloaded; the old settings stay"
            ),
        }
    }

    fn try_reload(&self) -> anyhow::Result<()> {
        let (config, ignored) = self.process.read_again()?;
        let earlier = self.frontend.callers.load_full();
        let backends = Backends {
            settings: config.for_backends(),
            tls: config.tls_client()?,
            ..self.backends.clone()
        };
        let Reloadable { callers, tokens, agents, certificate } =
            Reloadable::new(&config, &backends, Some(&earlier))?;
        // Whoever removes a stolen token must not open the node by it.
        ensure!(
            callers.need_tokens() || !earlier.need_tokens(),
            "with no [[callers]] left, anyone could call; keep one, or restart the node if you mean it"
        );
        self.process.note_reload(&config)?;

        // Only a warning: a caller's removal must take effect, whatever still names it.
        if let Err(problem) = config.check_allowed_names(self.mesh.is_some()) {
            tracing::warn!(%problem, "the next start will refuse this config");
        }

        // In this order, a new agent is never open to the old callers.
        let service = &self.frontend.service;
        self.frontend.callers.store(Arc::new(callers));
        self.admin.tokens.store(Arc::new(tokens));
        self.certificate.store(certificate);
        agents.into_iter().for_each(|agent| service.add_agent(agent));
        service.budgets.set(config.budgets.clone());
        service.placement.set_routing(config.routing());
        service.catalog.remove(|agent| {
            !agent.discovered && config.agents.iter().all(|it| it.name != agent.name)
        });
        if !ignored.is_empty() {
            tracing::warn!(
                tables = ignored.join(", "),
                "some changes take effect only at a restart"
            );
        }
        Ok(())
    }
}
