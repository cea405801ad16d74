//! Puts a node together, runs it, and takes it apart again.

use std::path::Path;
use std::sync::Arc;

use a2a_mesh_actors::agent::Agent;
use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_actors::membership::Membership;
use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::push::PushSettings;
use a2a_mesh_actors::service::{ServiceSettings, TaskService};
use a2a_mesh_actors::task::machine::Policy;
use a2a_mesh_proto::NodeId;
use anyhow::Context;
use axum::Router;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admin::{self, Admin};
use crate::config::{self, Config};
use crate::data_dir::DataDir;
use crate::frontend::{Callers, Frontend};
use crate::guard::{Guard, Redirects};
use crate::listener::Port;
use crate::mesh::{self, Mesh, MeshSecret};
use crate::store::Sqlite;
use crate::webhooks::HttpWebhooks;
use crate::{backend, http_client, telemetry};

/// What follows from the config alone. Making it reads every secret, and changes nothing.
pub(crate) struct Parts {
    secret: Option<MeshSecret>,
    callers: Callers,
    agents: Vec<Agent>,
    files: Guard,
    webhooks: HttpWebhooks,
}

impl Parts {
    pub(crate) fn new(config: &Config) -> anyhow::Result<Self> {
        let guard = |setting, list, redirects| {
            Guard::new(setting, Clone::clone(list), redirects, http_client::builder())
        };
        let files = guard("outbound.files", &config.outbound.files, Redirects::Any)?;
        let webhooks =
            guard("outbound.webhooks", &config.outbound.webhooks, Redirects::SameRequest)?;
        let work = DataDir::work(&config.data_dir());
        let agents = config.agents.iter().map(|agent| backend::agent(agent, config, &work, &files));
        Ok(Self {
            secret: MeshSecret::of(config)?,
            callers: Callers::new(config)?,
            agents: agents.collect::<Result<_, _>>()?,
            webhooks: HttpWebhooks { guard: webhooks, timeout: config.push.timeout },
            files,
        })
    }
}

/// Serves until `stop`, and then shuts down gracefully, unless `hurry` comes first.
pub(crate) async fn run(
    config: Config,
    stop: impl Future<Output = ()>,
    hurry: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let config = Arc::new(config);
    let Parts { secret, callers, agents, files, webhooks } = Parts::new(&config)?;
    let data_dir = DataDir::open(&config.data_dir())?;
    let key = data_dir.key()?;
    let store = open_store(&data_dir.store()?)?;
    let a2a_port = Port::take("server.listen", config.server.listen)?;
    let grpc_port =
        config.server.grpc_listen.map(|it| Port::take("server.grpc_listen", it)).transpose()?;
    let admin_port = Port::take("admin.listen", config.admin.listen)?;
    if secret.is_some() {
        mesh::check_ports(&config)?;
    }
    let (a2a_address, admin_address) = (a2a_port.address(), admin_port.address());
    // Each open stream and each running command needs descriptors, and the usual soft limit is 1024.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let metrics = telemetry::start_metrics()?;
    let node = NodeId(key.verifying_key().to_bytes());
    let directory = Directory::new(Membership::new(node, config.mesh.forget_after));
    let settings = service_settings(&config, node);
    let service =
        TaskService::start(settings, store.clone(), agents, directory.clone(), Arc::new(webhooks))
            .await?;
    let service = Arc::new(service);

    let (servers, closing) = (TaskTracker::new(), CancellationToken::new());
    let admin = Arc::new(Admin {
        config: config.clone(),
        service: service.clone(),
        metrics,
        ready: Default::default(),
    });
    servers.spawn(admin_port.open(admin::router(admin.clone()), closing.clone())?);

    data_dir.clear_work();
    let recovered = service.recover().await.context("cannot recover the stored tasks")?;
    let mesh = match &secret {
        Some(secret) => Some(
            Mesh::start(config.clone(), secret, &key, store, service.clone(), directory).await?,
        ),
        None => None,
    };
    let card_key = secret.as_ref().map_or(key, MeshSecret::card_key);
    let frontend = Arc::new(Frontend {
        config: config.clone(),
        service: service.clone(),
        callers,
        files,
        card_key,
    });
    let router = Router::new().fallback(move |request| frontend.clone().serve(request));
    for port in [a2a_port].into_iter().chain(grpc_port) {
        servers.spawn(port.open(router.clone(), closing.clone())?);
    }
    let chores = service.clone();
    servers.spawn(async move { chores.keep_house().await });
    admin.ready.get_or_init(|| ());
    tracing::info!(name = config.node.name, id = %node, a2a = %a2a_address, admin = %admin_address, recovered, "node is ready");

    stop.await;
    tracing::info!("shutting down");
    service
        .shut_down(async {
            let _ = tokio::time::timeout(config.node.shutdown_timeout, hurry).await;
        })
        .await;
    closing.cancel();
    servers.close();
    servers.wait().await;
    if let Some(mesh) = mesh {
        mesh.stop().await;
    }
    Ok(())
}

fn open_store(path: &Path) -> anyhow::Result<Arc<Sqlite>> {
    Sqlite::open(path)
        .map(Arc::new)
        .with_context(|| format!("cannot open the store {}", path.display()))
}

fn service_settings(config: &Config, node: NodeId) -> ServiceSettings {
    let Config { tasks, limits, push, .. } = config;
    ServiceSettings {
        policy: Policy {
            node,
            grace: tasks.grace,
            max_task_bytes: config::bytes(limits.max_task_size),
        },
        default_agent: config.default_agent(),
        max_active_tasks: limits.max_active_tasks,
        deadline: tasks.deadline,
        blocking_wait: tasks.blocking_wait,
        input_wait: tasks.input_wait,
        ttl: tasks.ttl,
        sweep_interval: tasks.sweep_interval,
        push: PushSettings {
            retry: Backoff { first: push.retry_first, max: push.retry_max },
            decay_rate: push.decay_rate,
            min_importance: push.min_importance,
        },
    }
}
