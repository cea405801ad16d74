//! The rules about settings that their types cannot express.

use std::collections::BTreeSet;

use a2a_mesh_actors::settings;
use a2a_mesh_common::settings::names::{
    ANONYMOUS, check_agent_name, check_label, host_and_port, is_http,
};
use bytesize::ByteSize;
use url::Url;

use super::Config;

/// A whole task has to fit in one frame between nodes, even as base64.
const MAX_TASK_SIZE: ByteSize = ByteSize::mib(180);
/// The starts of the names of headers that carry credentials, or that a node writes itself.
const OWN_HEADERS: &str = "authorization x-api-key proxy- host content- transfer-encoding connection upgrade \
    accept-encoding a2a- x-a2a- grpc-";

impl Config {
    pub(super) fn check(&self) -> Result<(), String> {
        self.check_names()?;
        self.check_server()?;
        self.check_numbers()?;
        self.check_paths()?;
        self.check_allow_lists()?;
        self.check_budgets()?;
        self.tracing.check()?;
        for issuer in &self.issuers {
            issuer.check().map_err(|problem| format!("issuer {} {problem}", issuer.name))?;
        }
        settings::check(&self.tasks, &self.routing, &self.breaker, &self.retry, self.quorum())?;
        for (number, rule) in (1..).zip(&self.routing.rules) {
            let what = format!("the agent of rule {number},");
            rule.agent.iter().try_for_each(|agent| check_agent_name(&what, agent))?;
        }
        for agent in &self.agents {
            agent
                .check(&self.folder)
                .map_err(|problem| format!("agent {} {problem}", agent.name))?;
        }
        self.mesh
            .listen
            .iter()
            .try_for_each(|address| a2a_mesh_network::socket_of(address).map(drop))?;
        if self.discovery.advertise && self.server.listen.ip().is_loopback() {
            return Err(
                "discovery.advertise needs a server.listen that other hosts can reach".into()
            );
        }
        crate::telemetry::filter(&self.log.level)
            .map(drop)
            .map_err(|error| format!("log.level: {error}"))
    }

    /// A listener on loopback is no guard against those who come through a proxy.
    pub(crate) fn exposure(&self) -> Option<&'static str> {
        let is_open =
            !self.has_callers() && !self.server.anonymous && self.server.public_url.is_some();
        is_open.then_some("anyone who reaches server.public_url can use the agents; add [[callers]], or set server.anonymous = true if you mean it")
    }

    fn check_names(&self) -> Result<(), String> {
        type Check = fn(&str, &str) -> Result<(), String>;
        let (label, agent): (Check, Check) = (check_label, check_agent_name);
        let groups = [
            ("node.name", label, vec![&self.node.name]),
            ("node.zone", label, vec![&self.node.zone]),
            ("the caller name", label, self.callers.iter().map(|it| &it.name).collect()),
            ("the operator name", label, self.admin.operators.iter().map(|it| &it.name).collect()),
            ("the issuer name", label, self.issuers.iter().map(|it| &it.name).collect()),
            ("the budget name", label, self.budgets.iter().map(|it| &it.name).collect()),
            ("the alias name", label, self.aliases.iter().map(|it| &it.name).collect()),
            ("the agent name", agent, self.agents.iter().map(|it| &it.name).collect()),
            ("routing.default_agent", agent, self.routing.default_agent.iter().collect()),
        ];
        for (what, check, names) in groups {
            let mut seen = BTreeSet::new();
            for name in names {
                check(what, name)?;
                if !seen.insert(name) {
                    return Err(format!("{what} {name:?} is used twice; rename one"));
                }
            }
        }
        if let Some(caller) = self.callers.iter().find(|caller| caller.tokens().next().is_none()) {
            return Err(format!(
                "caller {} needs a token; make one with `a2a-mesh secret`",
                caller.name
            ));
        } else if self.callers.iter().any(|caller| caller.name == ANONYMOUS) {
            return Err(format!(
                "the caller name {ANONYMOUS:?} is for callers with no token; pick another"
            ));
        }
        Ok(())
    }

    fn check_server(&self) -> Result<(), String> {
        let server = &self.server;
        let mut listeners = [server.listen].into_iter().chain(server.grpc_listen);
        if let Some(exposed) = listeners.find(|address| !address.ip().is_loopback())
            && !self.has_callers()
            && !server.anonymous
        {
            return Err(format!(
                "anyone who reaches {exposed} could use the agents; \
                 add [[callers]], or set server.anonymous = true"
            ));
        }
        if server.cors_origins.iter().any(|it| it.is_any())
            && !self.has_callers()
            && !server.anonymous
        {
            return Err(r#"with "*" in server.cors_origins, any web page could use the agents; list the origins, or add [[callers]]"#.into());
        }
        if !self.admin.listen.ip().is_loopback()
            && self.admin.token.is_none()
            && self.admin.operators.is_empty()
        {
            return Err(format!(
                "anyone who reaches {} could read the mesh's layout; set admin.token",
                self.admin.listen
            ));
        }
        for name in &server.forward_headers {
            let header: http::HeaderName = name
                .parse()
                .map_err(|_| format!("server.forward_headers: {name:?} is no header's name"))?;
            if OWN_HEADERS.split_whitespace().any(|own| header.as_str().starts_with(own)) {
                return Err(format!(
                    "server.forward_headers: {name} is between the caller and the node; remove it"
                ));
            }
        }
        if self.admin.public_address.as_ref().is_some_and(|it| host_and_port(it).is_none()) {
            return Err("admin.public_address must be like dc-1.example.com:18802".into());
        } else if !self.plugin.metrics_path.is_empty() && !self.plugin.metrics_path.starts_with('/')
        {
            return Err("plugin.metrics_path must start with /".into());
        }
        let is_plain = |url: &Url| {
            is_http(url)
                && url.query().is_none()
                && url.username().is_empty()
                && url.password().is_none()
        };
        if !server.public_url.as_ref().is_none_or(is_plain) {
            return Err(
                "server.public_url must be an http(s) URL with no query and no user name".into()
            );
        }
        Ok(())
    }

    fn check_numbers(&self) -> Result<(), String> {
        let Self { server, mesh, limits, push, .. } = self;
        let zeros = [
            ("server.heartbeat", server.heartbeat.is_zero()),
            ("mesh.forget_after", mesh.forget_after.is_zero()),
            ("mesh.suspect_timeout", mesh.suspect_timeout.is_zero()),
            ("push.timeout", push.timeout.is_zero()),
            ("push.retry_first", push.retry_first.is_zero()),
            ("push.retry_max", push.retry_max.is_zero()),
            ("limits.max_body_size", limits.max_body_size.as_u64() == 0),
            ("limits.max_task_size", limits.max_task_size.as_u64() == 0),
            ("limits.max_json_depth", limits.max_json_depth == 0),
            ("limits.max_active_tasks", limits.max_active_tasks == 0),
            ("limits.max_parts", limits.max_parts == 0),
            ("limits.max_history", limits.max_history == 0),
            ("limits.max_hops", limits.max_hops == 0),
            ("limits.max_connections", limits.max_connections == 0),
            ("limits.max_streams_per_caller", limits.max_streams_per_caller == 0),
            ("limits.max_requests_per_minute", limits.max_requests_per_minute == 0),
            ("limits.max_strangers_per_minute", limits.max_strangers_per_minute == 0),
            ("limits.header_timeout", limits.header_timeout.is_zero()),
            ("limits.idle_timeout", limits.idle_timeout.is_zero()),
            ("limits.body_timeout", limits.body_timeout.is_zero()),
            ("limits.max_bytes_in_flight", limits.max_bytes_in_flight.as_u64() == 0),
            ("limits.max_peer_message_size", limits.max_peer_message_size.as_u64() == 0),
            ("delegation.max_per_minute", self.delegation.max_per_minute == 0),
            ("audit.max_size", self.audit.max_size.as_u64() == 0),
        ];
        if let Some((setting, _)) = zeros.iter().find(|(_, is_zero)| *is_zero) {
            return Err(format!("{setting} must be more than zero"));
        } else if limits.max_task_size > MAX_TASK_SIZE {
            return Err(format!("limits.max_task_size may be at most {MAX_TASK_SIZE}"));
        } else if limits.max_active_tasks > u32::MAX as usize {
            return Err(format!("limits.max_active_tasks may be at most {}", u32::MAX));
        } else if !(0.0..f64::INFINITY).contains(&push.decay_rate) {
            return Err("push.decay_rate may not be negative".into());
        } else if !(0.0..=1.0).contains(&push.min_importance) {
            return Err("push.min_importance must be from 0 to 1".into());
        }
        Ok(())
    }
}
