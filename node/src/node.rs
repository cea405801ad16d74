//! Puts a node together, runs it, and takes it apart again.

mod host;
mod parts;
mod reload;
mod store;
mod token_uses;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use a2a_mesh_actors::budgets::Budgets;
use a2a_mesh_actors::discovery::{self, Poller};
use a2a_mesh_actors::membership::Membership;
use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::service::{Adapters, Service};
use a2a_mesh_actors::trace::Tracer;
use a2a_mesh_admin::Admin;
use a2a_mesh_audit::Audit;
use a2a_mesh_backends::{Backends, Registrations};
use a2a_mesh_common::data_dir::{self, DRAINED_FILE, DataDir, JOIN_ERROR_FILE, node_of};
use a2a_mesh_common::listener::{Certificate, Ending, Port};
use a2a_mesh_common::signer::Signer;
use a2a_mesh_frontend::{Frontend, KeyUpkeep};
use a2a_mesh_network::{Keys, Mesh, MeshSecret, check_ports};
use a2a_mesh_proto::NodeId;
use a2a_mesh_store::OpenError;
use anyhow::{bail, ensure};
use ed25519_dalek::SigningKey;
use futures::FutureExt;
use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::host::Process;
pub(crate) use self::parts::Parts;
use self::parts::Reloadable;
use self::store::Opened;
pub(crate) use self::store::store_keys;
use self::token_uses::TokenFile;
use crate::config::Config;
use crate::dns_sd::{Advertiser, Browser, Multicast, Registry, Unicast};
use crate::telemetry;

const LAST_SPANS_WAIT: Duration = Duration::from_secs(2);

/// Such a node would take tasks that no other knows of.
#[derive(Debug, thiserror::Error)]
#[error(
    "this node has been forgotten, and its data folder can never join the mesh again; move that folder away, and start the node with an empty one"
)]
pub(crate) struct Forgotten;

pub(crate) struct Node {
    process: Arc<Process>,
    backends: Backends,
    frontend: Arc<Frontend>,
    admin: Arc<Admin>,
    certificate: Certificate,
    mesh: Option<Arc<Mesh>>,
    token_file: TokenFile,
    /// Those that callers use, and how they end.
    a2a_listeners: (TaskTracker, Ending),
    admin_listener: TaskTracker,
    /// Cancelled first, at shutdown.
    discovering: CancellationToken,
    /// Cancelled once the service has drained.
    serving: CancellationToken,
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
        let Parts { secret, backends, discovered, webhooks, collector, reloadable } = parts;
        let signing_key = secret.as_ref().map_or(key, MeshSecret::card_key);
        let signer = Signer::new(&signing_key)?;
        backends.signer.get_or_init(|| signer);
        if let Err(error) = backends.registrations.restore(&data_dir) {
            tracing::warn!("{error}");
        }
        let collector = collector.transpose().unwrap_or_else(|problem| {
            tracing::warn!(problem, "no spans are exported");
            None
        });
        let Reloadable { callers, tokens, agents, certificate } = reloadable;
        let directory = Directory::new(Membership::new(config.for_membership(node, store_id)));
        let own = (node, config.node.name.clone());
        let audit = Audit::start(&config.audit, config.audit_path(), own, directory.clone())?;
        let token_file = TokenFile { audit: audit.clone(), data_dir: data_dir.clone() };
        token_file.load();
        let adapters = Adapters {
            store: store.clone().for_service(),
            directory,
            webhooks: Arc::new(webhooks),
            audit: audit.clone(),
            ledger: Some(store.clone()),
            collector: collector.map(|it| Arc::new(it) as _),
        };
        let service =
            Arc::new(Service::start(config.for_service(node, store_id), agents, adapters).await?);
        service.budgets.set(config.budgets.clone());
        service.catalog.set_drained(data_dir.read(DRAINED_FILE)?.is_some());
        let registry = Registry::new(
            config.discovery.share,
            backends.clone(),
            service.clone(),
            discovered.clone(),
        );

        // The admin listener opens first, so that it can say that the node is recovering.
        let serving = CancellationToken::new();
        let a2a_listeners = (TaskTracker::new(), Ending::at(&serving));
        let admin_listener = (TaskTracker::new(), Ending::at(&serving));
        let open =
            |port: Port, router, certificate, (listeners, ending): &(TaskTracker, Ending)| {
                let proxies = config.server.trusted_proxies.clone();
                let listener =
                    port.open(router, certificate, config.limits.clone(), proxies, ending.clone());
                listener.map(|listener| drop(listeners.spawn(listener)))
            };
        let process = Arc::new(Process::new(
            config.clone(),
            secret.clone(),
            data_dir.clone(),
            registry.clone(),
        )?);
        let admin = Arc::new(Admin {
            settings: config.for_admin(),
            service: service.clone(),
            store: store.clone(),
            host: process.clone(),
            audit: audit.clone(),
            metrics: metrics.clone(),
            registry: a2a_mesh_admin::Registry {
                registrations: backends.registrations.clone(),
                guard: discovered,
                data_dir: data_dir.clone(),
            },
            tokens: Arc::new(tokens).into(),
            stored_token: data_dir.admin_token()?,
            ready: Default::default(),
            is_leaving: Default::default(),
            caches: Default::default(),
        });
        open(
            admin_port,
            a2a_mesh_admin::router(admin.clone()),
            Certificate::default(),
            &admin_listener,
        )?;

        data_dir.clear_work();
        let recovered = service.recover().await.map_err(|error| match store_id {
            0 => OpenError::of(data_dir.path(), error).into(),
            _ => anyhow::anyhow!("the database failed: {error}"),
        })?;
        let operated = Arc::downgrade(&admin);
        let mesh = keys.map(|keys| {
            Mesh::start(
                config.for_network(),
                keys,
                data_dir.clone(),
                store.clone(),
                service.clone(),
                operated,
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
            signer: Signer::new(&signing_key)?,
        });
        let registered = (backends.registrations.clone(), data_dir.clone());
        let key_upkeep = KeyUpkeep { frontend: frontend.clone(), data_dir };
        key_upkeep.restore();
        let router = a2a_mesh_frontend::router(frontend.clone());
        let certificate = Certificate::new(certificate.into());

        service.start_chores();
        let chores = &service.chores;
        let discovering = CancellationToken::new();
        let pollers = pollers(&config, node, mesh.clone(), &registry);
        discovery::start(chores, &discovering, config.quorum(), service.directory.clone(), pollers);
        opened.start_chores(chores, &serving);
        chores.run("audit sums", &serving, audit, Audit::write_sums);
        chores.run("saving of token uses", &serving, token_file.clone(), TokenFile::keep_saving);
        chores.run("saving of registrations", &serving, registered, Registrations::keep_saving);
        chores.run("ending of orphaned tasks", &discovering, admin.clone(), Admin::end_orphans);
        chores.run("upkeep of issuers' keys", &serving, key_upkeep, KeyUpkeep::run);
        chores.run("export of spans", &serving, service.tracer.clone(), Tracer::run);
        let budgets = (service.budgets.clone(), config.tasks.sweep_interval);
        chores.run("sweep of budgets", &serving, budgets, Budgets::sweep);
        chores.run("metrics upkeep", &serving, metrics, telemetry::upkeep);

        // A node that has heard from nobody would take its peers, and their agents, for gone.
        service.meet_peers(config.mesh.uses_mdns()).await;
        ensure!(!mesh.as_ref().is_some_and(|it| it.forgotten.is_cancelled()), Forgotten);
        for port in [a2a_port].into_iter().chain(grpc_port) {
            open(port, router.clone(), certificate.clone(), &a2a_listeners)?;
        }
        let _ = admin.ready.set(mesh.clone());
        if let Some(warning) = config.exposure() {
            tracing::warn!("{warning}");
        }
        if service.catalog.is_drained() {
            tracing::warn!(
                "the node is drained; `a2a-mesh resume {}` puts it back in service",
                config.node.name
            );
        }
        tracing::info!(name = config.node.name, id = %node, a2a = %a2a_address, admin = %admin_address, recovered, "node is ready");
        Ok(Self {
            process,
            backends,
            frontend,
            admin,
            certificate,
            mesh,
            token_file,
            a2a_listeners,
            admin_listener: admin_listener.0,
            discovering,
            serving,
        })
    }

    pub(crate) async fn forgotten(&self) -> Forgotten {
        match &self.mesh {
            Some(mesh) => mesh.forgotten.cancelled().map(|()| Forgotten).await,
            None => std::future::pending().await,
        }
    }

    /// Gives running turns `node.shutdown_timeout` to end, unless `hurry` comes first. `is_planned`
    /// says that a supervisor stops the node, and that a balancer may still be sending it calls.
    pub(crate) async fn stop(self, is_planned: bool, hurry: impl Future<Output = ()>) {
        tracing::info!("shutting down");
        let Admin { service, audit, store, is_leaving, .. } = &*self.admin;
        let config = &self.process.config;
        let (a2a_listeners, ending) = &self.a2a_listeners;
        a2a_listeners.close();
        is_leaving.store(true, Ordering::SeqCst);
        self.discovering.cancel();
        let hurry = hurry.shared();
        let delay = config.node.shutdown_delay;
        let has_stand_ins =
            service.directory.membership().members().any(|it| it.is_up() && it.verified.is_core);
        let hands_over =
            is_planned && !delay.is_zero() && config.mesh.secret.is_some() && has_stand_ins;
        if hands_over {
            ending.leaving.cancel();
            let _ = timeout(delay, hurry.clone()).await;
        }
        let patience = timeout(config.node.shutdown_timeout, hurry).map(drop).shared();
        // A balancer safely tries another node only if it cannot connect, so no call is refused: the
        // port closes, and those that have come are served.
        if hands_over {
            service.catalog.set_drained(true);
            ending.closing.cancel();
            tokio::select! {
                () = a2a_listeners.wait() => {}
                () = patience.clone() => {}
            }
        }
        service.shut_down(patience).await;
        if !matches!(timeout(LAST_SPANS_WAIT, service.tracer.flush()).await, Ok(Ok(()))) {
            tracing::warn!("the last spans could not be exported");
        }
        self.serving.cancel();
        self.admin_listener.close();
        tokio::join!(a2a_listeners.wait(), self.admin_listener.wait());
        if let Some(mesh) = self.mesh {
            mesh.stop().await;
        }
        service.chores.stop().await;
        self.token_file.save().await;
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
        (None, _) => {
            let keys = Keys::invited(key, data_dir, invite, &config.node.name).await;
            // For `doctor`, which cannot try the invite itself without spending it.
            let _ = match &keys {
                Err(error) => data_dir.write(JOIN_ERROR_FILE, error.to_string().as_bytes()),
                Ok(_) => data_dir.remove(JOIN_ERROR_FILE),
            };
            keys?
        }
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
    pollers.extend(mesh.filter(|mesh| mesh.has_dht()).map(|mesh| mesh as _));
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
