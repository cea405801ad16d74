//! Puts a node together, runs it, and takes it apart again.

mod parts;
mod reload;

use std::sync::Arc;

use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_actors::discovery::{Discovery, Poller};
use a2a_mesh_actors::membership::{Membership, MembershipSettings};
use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::push::PushSettings;
use a2a_mesh_actors::service::{ServiceSettings, TaskService};
use a2a_mesh_actors::task::machine::Policy;
use a2a_mesh_proto::NodeId;
use anyhow::{bail, ensure};
use axum::Router;
use ed25519_dalek::SigningKey;
use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::parts::Parts;
use self::parts::Reloadable;
use crate::admin::{self, Admin};
use crate::audit::Audit;
use crate::backend::Backends;
use crate::config::{self, Config};
use crate::data_dir::{self, DataDir};
use crate::dns_sd::{Advertiser, Browser, Multicast, Registry, Unicast};
use crate::frontend::Frontend;
use crate::listener::{Certificate, Port};
use crate::mesh::{self, Identity, Mesh, MeshSecret};
use crate::telemetry;

pub(crate) struct Node {
    /// As it was at the start.
    config: Arc<Config>,
    secret: Option<MeshSecret>,
    backends: Backends,
    frontend: Arc<Frontend>,
    admin: Arc<Admin>,
    certificate: Certificate,
    mesh: Option<Arc<Mesh>>,
    discovery: Arc<Discovery>,
    tasks: TaskTracker,
    closing: CancellationToken,
    _data_dir: Arc<DataDir>,
}

impl Node {
    /// Returns once the stored tasks are recovered and the ports are open.
    pub(crate) async fn start(
        mut config: Config,
        invite: Option<&str>,
        accepts_loss: bool,
    ) -> anyhow::Result<Self> {
        let mut parts = Parts::new(&config)?;
        let data_dir = Arc::new(DataDir::open(&config.data_dir())?);
        let (key, store) = data_dir.key_and_store(accepts_loss)?;
        let store = Arc::new(store);
        let a2a_port = Port::take("server.listen", config.server.listen)?;
        let grpc_port =
            config.server.grpc_listen.map(|it| Port::take("server.grpc_listen", it)).transpose()?;
        let admin_port = Port::take("admin.listen", config.admin.listen)?;
        let (a2a_address, admin_address) = (a2a_port.address(), admin_port.address());
        let identity = identify(&config, parts.secret.as_ref(), &key, &data_dir, invite).await?;
        if let Some(invited) = identity.as_ref().and_then(|it| it.invited.as_ref()) {
            config.accept(invited);
            parts = Parts::new(&config)?;
        }
        config.check_allowed_names(identity.is_some())?;
        // Each open stream and each running command needs descriptors, and the usual soft limit is 1024.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let (config, node, metrics) =
            (Arc::new(config), mesh::node_of(&key), telemetry::start_metrics()?);
        let Parts { secret, backends, discovered, webhooks, reloadable } = parts;
        let Reloadable { callers, tokens, agents, certificate } = reloadable;
        let directory = Directory::new(Membership::new(membership_settings(&config, node)));
        let audit = Audit::start(&config, node, directory.clone())?;
        let service = TaskService::start(
            service_settings(&config, node),
            store.clone(),
            agents,
            directory,
            Arc::new(webhooks),
            audit.clone(),
        );
        let service = Arc::new(service.await?);
        let registry = Registry::new(config.clone(), backends.clone(), service.clone(), discovered);

        let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
        let admin = Arc::new(Admin {
            config: config.clone(),
            service: service.clone(),
            store: store.clone(),
            registry: registry.clone(),
            audit: audit.clone(),
            metrics,
            tokens: Arc::new(tokens).into(),
            stored_token: data_dir.admin_token()?,
            ready: Default::default(),
        });
        tasks.spawn(admin_port.open(
            admin::router(admin.clone()),
            Certificate::default(),
            &config,
            closing.clone(),
        )?);

        data_dir.clear_work();
        let recovered = service
            .recover()
            .await
            .map_err(|error| DataDir::unusable(&config.data_dir(), &error))?;
        let scrape = Arc::downgrade(&admin);
        let mesh = identity.map(|identity| {
            Mesh::start(
                config.clone(),
                identity,
                data_dir.clone(),
                store.clone(),
                service.clone(),
                audit.clone(),
                scrape,
            )
        });
        let mesh = OptionFuture::from(mesh).await.transpose()?;
        let discovery = Arc::new(
            Discovery::start(config.quorum(), pollers(&config, node, mesh.clone(), &registry))
                .await?,
        );
        let frontend = Arc::new(Frontend {
            config: config.clone(),
            service: service.clone(),
            store: store.clone(),
            callers: Arc::new(callers).into(),
            screen: backends.screen.clone(),
            audit: audit.clone(),
            sessions: backends.sessions.clone(),
            conversation_key: data_dir::derive(&key, "a2a-mesh conversations\0"),
            card_key: secret.as_ref().map_or(key, MeshSecret::card_key),
        });
        let (serving, certificate) = (frontend.clone(), Certificate::new(certificate.into()));
        let router = Router::new().fallback(move |request| serving.clone().serve(request));
        for port in [a2a_port].into_iter().chain(grpc_port) {
            tasks.spawn(port.open(
                router.clone(),
                certificate.clone(),
                &config,
                closing.clone(),
            )?);
        }
        let sensor = discovery.clone();
        tasks.spawn(closing.clone().run_until_cancelled_owned(async move {
            tokio::join!(
                service.keep_house(),
                sensor.sense(service.directory()),
                store.keep_clock(),
                store.keep_probing(),
                audit.keep_summing()
            )
        }));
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
            discovery,
            tasks,
            closing,
            _data_dir: data_dir,
        })
    }

    /// Gives running turns `node.shutdown_timeout` to end, unless `hurry` comes first.
    pub(crate) async fn stop(self, hurry: impl Future<Output = ()>) {
        tracing::info!("shutting down");
        self.discovery.stop().await;
        let patience = tokio::time::timeout(self.config.node.shutdown_timeout, hurry);
        self.frontend.service.shut_down(async { drop(patience.await) }).await;
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(mesh) = self.mesh {
            mesh.stop().await;
        }
        self.frontend.audit.flush().await;
        let _ = self.frontend.store.save_clock().await;
        self.frontend.store.checkpoint().await;
    }
}

/// Absent for a node that is in no mesh.
async fn identify(
    config: &Config,
    secret: Option<&MeshSecret>,
    key: &SigningKey,
    data_dir: &DataDir,
    invite: Option<&str>,
) -> anyhow::Result<Option<Identity>> {
    let identity = match (secret, invite) {
        (Some(_), Some(_)) => {
            bail!("a node that has mesh.secret needs no invite; drop --join, or the secret")
        }
        (Some(secret), None) => Some(Identity::core(key, secret)),
        (None, _) => Identity::invited(key, data_dir, invite).await?,
    };
    match identity {
        Some(_) => mesh::check_ports(config)?,
        None => ensure!(
            config.mesh.bootstrap.is_empty(),
            "mesh.bootstrap needs mesh.secret, or --join with an invite"
        ),
    }
    Ok(identity)
}

fn pollers(
    config: &Config,
    node: NodeId,
    mesh: Option<Arc<Mesh>>,
    registry: &Arc<Registry>,
) -> Vec<Arc<dyn Poller>> {
    let (settings, mut pollers) = (&config.discovery, Vec::<Arc<dyn Poller>>::new());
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

fn membership_settings(config: &Config, node: NodeId) -> MembershipSettings {
    let config::Mesh { suspect_timeout, forget_after, .. } = config.mesh;
    MembershipSettings { node, behind_nat: config.is_behind_nat(), suspect_timeout, forget_after }
}

fn service_settings(config: &Config, node: NodeId) -> ServiceSettings {
    let Config { tasks, limits, push, .. } = config;
    ServiceSettings {
        policy: Policy {
            node,
            grace: tasks.grace,
            max_task_bytes: config::bytes(limits.max_task_size),
            max_attempts: config.retry.max_attempts,
        },
        is_core: config.mesh.secret.is_some(),
        max_hops: limits.max_hops,
        max_history: limits.max_history,
        max_active_tasks: limits.max_active_tasks,
        max_bytes_in_flight: config::bytes(limits.max_bytes_in_flight),
        in_flight_wait: limits.in_flight_wait,
        zone: config.node.zone.clone(),
        tasks: tasks.clone(),
        routing: config.routing(),
        breaker: config.breaker,
        retry: config.retry.clone(),
        push: PushSettings {
            retry: Backoff { first: push.retry_first, max: push.retry_max },
            decay_rate: push.decay_rate,
            min_importance: push.min_importance,
        },
    }
}
