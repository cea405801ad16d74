//! What each part of the node is told of the config.

use a2a_mesh_actors::membership::MembershipSettings;
use a2a_mesh_actors::service::ServiceSettings;
use a2a_mesh_actors::task::machine::Policy;
use a2a_mesh_common::settings::{ConfigError, Secret, byte_count};
use a2a_mesh_common::tls;
use a2a_mesh_network::MeshSecret;
use a2a_mesh_proto::NodeId;
use a2a_mesh_store::Address;

use super::Config;

impl Config {
    /// `store` is the id of the store, if it is shared.
    pub(crate) fn for_service(&self, node: NodeId, store: u64) -> ServiceSettings {
        let Self { tasks, limits, .. } = self;
        ServiceSettings {
            policy: Policy {
                node,
                grace: tasks.grace,
                max_task_bytes: byte_count(limits.max_task_size),
                max_attempts: self.retry.max_attempts,
                store,
            },
            is_core: self.mesh.secret.is_some(),
            max_hops: limits.max_hops,
            max_history: limits.max_history,
            max_active_tasks: limits.max_active_tasks,
            max_bytes_in_flight: byte_count(limits.max_bytes_in_flight),
            in_flight_wait: limits.in_flight_wait,
            zone: self.node.zone.clone(),
            tasks: tasks.clone(),
            routing: self.routing(),
            breaker: self.breaker,
            retry: self.retry.clone(),
            push: self.push,
        }
    }

    pub(crate) fn for_membership(&self, node: NodeId, store: u64) -> MembershipSettings {
        MembershipSettings {
            node,
            invited: self.invited_as(),
            behind_nat: self.mesh.is_behind_nat(self.invited.is_some()),
            suspect_timeout: self.mesh.suspect_timeout,
            forget_after: self.mesh.forget_after,
            store,
        }
    }

    pub(crate) fn for_network(&self) -> a2a_mesh_network::Settings {
        a2a_mesh_network::Settings {
            mesh: self.mesh.clone(),
            name: self.node.name.clone(),
            zone: self.node.zone.clone(),
            admin_address: self.admin.public_address.clone(),
            is_invited: self.invited.is_some(),
            max_message_bytes: byte_count(self.limits.max_peer_message_size),
        }
    }

    pub(crate) fn for_backends(&self) -> a2a_mesh_backends::Settings {
        a2a_mesh_backends::Settings {
            folder: self.folder.clone(),
            data_dir: self.data_dir(),
            limits: self.limits.clone(),
            outbound: self.outbound.agents.clone(),
            deadline: self.tasks.deadline,
            conversation_ttl: self.tasks.names_ttl(),
            sticky_wait: self.routing.sticky_wait,
            invited_as: self.invited_as(),
            secret_files: self.secret_files(),
            audit_path: self.audit_path(),
        }
    }

    pub(crate) fn for_frontend(&self) -> a2a_mesh_frontend::settings::Settings {
        a2a_mesh_frontend::settings::Settings {
            server: self.server.clone(),
            card: self.card.clone(),
            delegation: self.delegation.clone(),
            plugin: self.plugin.clone(),
            callers: self.callers.clone(),
            issuers: self.issuers.clone(),
            limits: self.limits.clone(),
            breaker: self.breaker,
            folder: self.folder.clone(),
            node_name: self.node.name.clone(),
            invited_as: self.invited_as(),
        }
    }

    pub(crate) fn for_admin(&self) -> a2a_mesh_admin::Settings {
        a2a_mesh_admin::Settings {
            admin: self.admin.clone(),
            folder: self.folder.clone(),
            data_dir: self.data_dir(),
            audit_path: self.audit_path(),
            node_name: self.node.name.clone(),
            zone: self.node.zone.clone(),
            invited_as: self.invited_as(),
            has_callers: self.has_callers(),
            registered: (self.agents.iter())
                .filter_map(|it| Some((it.name.clone(), it.register.clone()?)))
                .collect(),
        }
    }

    /// For every call that the node or a command makes.
    pub(crate) fn tls_client(&self) -> Result<rustls::ClientConfig, ConfigError> {
        tls::client(&self.folder, self.outbound.ca_file.as_deref(), self.server.tls.as_ref())
    }

    /// Absent for a store in the data folder.
    pub(crate) fn database(&self) -> Result<Option<Address>, ConfigError> {
        let parse =
            |url: &Secret| Address::parse(&url.value(&self.folder, "store.url")?, &self.folder);
        self.store.url.as_ref().map(parse).transpose()
    }

    pub(crate) fn mesh_secret(&self) -> Result<Option<MeshSecret>, ConfigError> {
        MeshSecret::of(&self.mesh, &self.folder)
    }
}
