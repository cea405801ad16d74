//! Puts a node together, runs it, and takes it apart again.

mod parts;
mod reload;
mod store;

use std::sync::Arc;

use a2a_mesh_actors::discovery::{self, Poller};
use a2a_mesh_actors::membership::Membership;
use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::service::{Adapters, Service};
use a2a_mesh_admin::Admin;
use a2a_mesh_audit::Audit;
use a2a_mesh_backends::Backends;
use a2a_mesh_common::data_dir::{self, DataDir, node_of};
use a2a_mesh_common::listener::{Certificate, Port};
use a2a_mesh_frontend::Frontend;
use a2a_mesh_network::{Keys, Mesh, MeshSecret, check_ports};
use a2a_mesh_proto::NodeId;
use a2a_mesh_store::OpenError;
use anyhow::{bail, ensure};
use ed25519_dalek::SigningKey;
use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::parts::Parts;
use self::parts::Reloadable;
use self::store::Opened;
pub(crate) use self::store::shared_key;
use crate::config::Config;
use crate::dns_sd::{Advertiser, Browser, Multicast, Registry, Unicast};
use crate::telemetry;

pub(crate) struct Node {
    /// As it was at the start.
    config: Config,
    secret: Option<MeshSecret>,
    backends: Backends,
    frontend: Arc<Frontend>,
    admin: Arc<Admin>,
    certificate: Certificate,
    mesh: Option<Arc<Mesh>>,
    listeners: TaskTracker,
    /// Cancelled first, at shutdown.
    discovering: CancellationToken,
    /// Cancelled once the service has drained.
    serving: CancellationToken,
    _data_dir: Arc<DataDir>,
}

impl Node {
    /// Returns once the stored tasks are recovered, the peers have had time to answer, and the ports are open.
    pub(crate) async fn start(
        mut config: Config,
        invite: Option<&str>,
        accepts_loss: bool,
    ) -> anyhow::Result<Self> {
        let mut parts = Parts::new(&config)?;
        let data_dir = Arc::new(DataDir::open(&config.data_dir())?);
        let opened =
            Opened::new(&config, parts.secret.as_ref(), &data_dir, invite.is_some(), accepts_loss)
                .await?;
        let (key, store) = (opened.key.clone(), opened.store.clone());
        let store_id = store.clone().for_service().id();
        let node = node_of(&key);
        let a2a_port = Port::take("server.listen", config.server.listen)?;
        let grpc_port =
            config.server.grpc_listen.map(|it| Port::take("server.grpc_listen", it)).transpose()?;
        let admin_port = Port::take("admin.listen", config.admin.listen)?;
        let a2a_address = a2a_port.address();
        let admin_address = admin_port.address();
        let keys = mesh_keys(&config, parts.secret.as_ref(), &key, &data_dir, invite).await?;
        if let Some(invited) = keys.as_ref().and_then(|it| it.invited.as_ref()) {
            config.accept(invited);
            parts = Parts::new(&config)?;
        }
        config.check_allowed_names(keys.is_some())?;
        // Each open stream and each running command needs descriptors, and the usual soft limit is 1024.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let metrics = telemetry::start_metrics()?;
        let Parts { secret, backends, discovered, webhooks, reloadable } = parts;
        let Reloadable { callers, tokens, agents, certificate } = reloadable;
        let directory = Directory::new(Membership::new(config.for_membership(node, store_id)));
        let own = (node, config.node.name.clone());
        let audit = Audit::start(&config.audit, config.audit_path(), own, directory.clone())?;
        let adapters = Adapters {
            store: store.clone().for_service(),
            directory,
            webhooks: Arc::new(webhooks),
            audit: audit.clone(),
        };
        let service =
            Arc::new(Service::start(config.for_service(node, store_id), agents, adapters).await?);
        let registry =
            Registry::new(config.discovery.share, backends.clone(), service.clone(), discovered);

        // The admin listener opens first, so that it can say that the node is recovering.
        let listeners = TaskTracker::new();
        let serving = CancellationToken::new();
        let open = |port: Port, router, certificate| {
            let proxies = config.server.trusted_proxies.clone();
            let listener =
                port.open(router, certificate, config.limits.clone(), proxies, serving.clone());
            listener.map(|listener| drop(listeners.spawn(listener)))
        };
        let found = registry.clone();
        let admin = Arc::new(Admin {
            settings: config.for_admin(),
            service: service.clone(),
            store: store.clone(),
            refused_agents: Box::new(move || found.refused()),
            audit: audit.clone(),
            metrics: metrics.clone(),
            tokens: Arc::new(tokens).into(),
            stored_token: data_dir.admin_token()?,
            ready: Default::default(),
        });
        open(admin_port, a2a_mesh_admin::router(admin.clone()), Certificate::default())?;

        data_dir.clear_work();
        let recovered = service.recover().await.map_err(|error| match store_id {
            0 => OpenError::of(data_dir.path(), error).into(),
            _ => anyhow::anyhow!("the database failed: {error}"),
        })?;
        let scrape = Arc::downgrade(&admin);
        let mesh = keys.map(|keys| {
            Mesh::start(
                config.for_network(),
                keys,
                data_dir.clone(),
                store.clone(),
                service.clone(),
                scrape,
            )
        });
        let mesh = OptionFuture::from(mesh).await.transpose()?;

        let frontend = Arc::new(Frontend {
            settings: config.for_frontend(),
            service: service.clone(),
            callers: Arc::new(callers).into(),
            screen: backends.screen.clone(),
            audit: audit.clone(),
            sessions: backends.sessions.clone(),
            conversation_key: data_dir::derive(&opened.lasting_key, "a2a-mesh conversations\0"),
            card_key: secret.as_ref().map_or(key, MeshSecret::card_key),
        });
        let router = a2a_mesh_frontend::router(frontend.clone());
        let certificate = Certificate::new(certificate.into());

        service.start_chores();
        let chores = &service.chores;
        let discovering = CancellationToken::new();
        let pollers = pollers(&config, node, mesh.clone(), &registry);
        discovery::start(chores, &discovering, config.quorum(), service.directory.clone(), pollers);
        opened.start_chores(chores, &serving);
        chores.run("audit sums", &serving, audit, Audit::write_sums);
        chores.run("metrics upkeep", &serving, metrics, telemetry::upkeep);

        // A node that has heard from nobody would take its peers, and their agents, for gone.
        service.meet_peers(config.mesh.uses_mdns()).await;
        for port in [a2a_port].into_iter().chain(grpc_port) {
            open(port, router.clone(), certificate.clone())?;
        }
        admin.ready.get_or_init(|| mesh.clone());
        if let Some(warning) = config.exposure() {
            tracing::warn!("{warning}");
        }
        tracing::info!(name = config.node.name, id = %node, a2a = %a2a_address, admin = %admin_address, recovered, "node is ready");
        Ok(Self {
            config,
            secret,
            backends,
            frontend,
            admin,
            certificate,
            mesh,
            listeners,
            discovering,
            serving,
            _data_dir: data_dir,
        })
    }

    /// Gives running turns `node.shutdown_timeout` to end, unless `hurry` comes first.
    pub(crate) async fn stop(self, hurry: impl Future<Output = ()>) {
        tracing::info!("shutting down");
        let Admin { service, audit, store, .. } = &*self.admin;
        self.discovering.cancel();
        let patience = tokio::time::timeout(self.config.node.shutdown_timeout, hurry);
        service.shut_down(async { drop(patience.await) }).await;
        self.serving.cancel();
        self.listeners.close();
        self.listeners.wait().await;
        if let Some(mesh) = self.mesh {
            mesh.stop().await;
        }
        service.chores.stop().await;
        audit.flush().await;
        store.close().await;
    }
}

/// Absent for a node that is in no mesh.
async fn mesh_keys(
    config: &Config,
    secret: Option<&MeshSecret>,
    key: &SigningKey,
    data_dir: &DataDir,
    invite: Option<&str>,
) -> anyhow::Result<Option<Keys>> {
    let keys = match (secret, invite) {
        (Some(_), Some(_)) => {
            bail!("a node that has mesh.secret needs no invite; drop --join, or the secret")
        }
        (Some(secret), None) => Some(Keys::core(key, secret)),
        (None, _) => Keys::invited(key, data_dir, invite).await?,
    };
    match keys {
        Some(_) => check_ports(&config.mesh.listen)?,
        None => ensure!(
            config.mesh.bootstrap.is_empty(),
            "mesh.bootstrap needs mesh.secret, or --join with an invite"
        ),
    }
    Ok(keys)
}

fn pollers(
    config: &Config,
    node: NodeId,
    mesh: Option<Arc<Mesh>>,
    registry: &Arc<Registry>,
) -> Vec<Arc<dyn Poller>> {
    let settings = &config.discovery;
    let mut pollers = Vec::<Arc<dyn Poller>>::new();
    pollers.extend(mesh.map(|mesh| mesh as _));
    if settings.mdns {
        pollers.push(Arc::new(Browser(Multicast::default(), registry.clone())));
    }
    if let Some(domain) = settings.domain.clone() {
        pollers.push(Arc::new(Browser(
            Unicast { domain, server: settings.dns_server },
            registry.clone(),
        )));
    }
    match settings.advertise.then(|| Advertiser::new(config, node)) {
        Some(Ok(advertiser)) => pollers.push(Arc::new(advertiser)),
        Some(Err(problem)) => tracing::warn!(problem, "this node is not advertised"),
        None => {}
    }
    pollers
}
