//! `/metrics`: the registry's counters and histograms, and gauges that are read from the node now.
//!
//! The gauges are written out here, so none can drift, and none outlives the agent that it is about.

mod mesh;

use std::fmt::Write;
use std::sync::Arc;

use a2a_mesh_actors::clock::TimeExt;
use a2a_mesh_store::{Gauges, PoolGauges};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use itertools::Itertools;
use jiff::Timestamp;
use metrics_exporter_prometheus::formatting::sanitize_label_value;

use super::Admin;

pub(super) async fn render(State(admin): State<Arc<Admin>>) -> Response {
    respond(admin.metrics().await)
}

pub(super) fn respond(text: String) -> Response {
    ([("content-type", "text/plain; version=0.0.4")], text).into_response()
}

impl Admin {
    pub(super) async fn metrics(&self) -> String {
        let mut page = Page { text: self.metrics.render(), family: "" };
        self.write_store(&mut page).await;
        page.gauge("active_tasks", "Tasks that have an actor")
            .value(self.service.active_tasks() as f64);
        page.gauge("actors", "Supervised actors of each kind that comes and goes");
        for (kind, count) in self.service.actors() {
            page.sample(&[("actor", kind)], count as f64);
        }
        page.gauge("bytes_in_flight", "What is taken of the memory budget")
            .value(self.service.memory.in_flight() as f64);
        self.write_agents(&mut page);
        self.write_stuck(&mut page).await;
        self.write_callers(&mut page);
        self.write_machine(&mut page);
        self.write_mesh(&mut page);
        #[cfg(target_os = "linux")]
        write_process(&mut page);
        page.text
    }

    async fn write_store(&self, page: &mut Page) {
        let Gauges { outbox, stranded, pool } = self.store.gauges().await;
        if let Some(length) = outbox {
            page.gauge("push_outbox", "Webhooks with notifications that are not delivered yet")
                .value(length as f64);
        }
        if let Some(lease) = self.service.lease() {
            page.gauge("lease_valid", "Whether this node has a lease in the shared store")
                .value(lease.is_valid().into());
            page.gauge("leases", "Nodes that have a lease in the shared store")
                .value(lease.live() as f64);
        }
        if let Some(tasks) = stranded {
            page.gauge(
                "stranded_tasks",
                "Tasks taken over by this node that wait for one with their agent",
            )
            .value(tasks as f64);
        }
        if let Some(PoolGauges { busy, idle, waiting }) = pool {
            page.gauge("store_connections", "This node's connections for reading the database");
            page.sample(&[("state", "busy")], busy as f64);
            page.sample(&[("state", "idle")], idle as f64);
            page.gauge("store_waiting_reads", "Reads that wait for a connection to the database")
                .value(waiting as f64);
        }
    }

    fn write_agents(&self, page: &mut Page) {
        let agents = self.service.catalog.agents();
        page.gauge("agent_available", "Whether an agent of this node answered its last probe");
        for agent in &agents {
            page.sample(&[("agent", &agent.settings.name)], agent.is_well().into());
        }
        page.gauge("agent_slots", "The turns that an agent of this node may run at once");
        for agent in &agents {
            page.sample(&[("agent", &agent.settings.name)], agent.settings.max_concurrent as f64);
        }
        page.gauge("agent_turns", "Turns at this node's agents, running or queued");
        for agent in &agents {
            for (state, turns) in [("running", agent.running()), ("queued", agent.queued())] {
                page.sample(&[("agent", &agent.settings.name), ("state", state)], turns as f64);
            }
        }
    }

    /// Each stuck task is counted once in the mesh, at the node that is nearest to its cause.
    async fn write_stuck(&self, page: &mut Page) {
        let Ok(all) = self.stuck_here().await else { return };
        let grouped = |is_ours| {
            let stuck = all.iter().filter(|it| it.is_ours == is_ours);
            let stuck = stuck.map(|it| ((&it.agent, it.reason.name()), (it.tasks, it.since)));
            stuck.into_grouping_map().reduce(|a, _, b| (a.0 + b.0, a.1.min(b.1)))
        };
        let (here, elsewhere) = (grouped(true), grouped(false));
        page.gauge("stuck_tasks", "Tasks that have made no progress for tasks.silent_after");
        for ((agent, reason), (tasks, _)) in &here {
            page.sample(&[("agent", agent), ("reason", reason)], *tasks as f64);
        }
        // Their workers may not be scraped.
        for (name, help, stuck) in [
            ("stuck_seconds", "How long the oldest of them has waited", here),
            ("stuck_elsewhere_seconds", "The same for this node's tasks at other nodes", elsewhere),
        ] {
            page.gauge(name, help);
            for ((agent, reason), (_, since)) in stuck {
                let waited = since.time_to(Timestamp::now()).as_secs();
                page.sample(&[("agent", agent), ("reason", reason)], waited as f64);
            }
        }
    }

    fn write_callers(&self, page: &mut Page) {
        let callers = self.audit.callers.all();
        page.family("caller_requests_total", "counter", "Each caller's requests");
        for (caller, it) in &callers {
            for (outcome, count) in
                [("served", it.served), ("limited", it.limited), ("refused", it.refused)]
            {
                page.sample(&[("caller", caller), ("outcome", outcome)], count as f64);
            }
        }
        page.family("caller_turns_total", "counter", "Each caller's sends that were served");
        for (caller, it) in &callers {
            page.sample(&[("caller", caller)], it.turns as f64);
        }
    }

    fn write_machine(&self, page: &mut Page) {
        page.gauge("drained", "Whether this node is out of service")
            .value(self.service.catalog.is_drained().into());
        if let Ok(disk) = rustix::fs::statvfs(&self.settings.data_dir) {
            page.gauge("disk_free_bytes", "What is free on the disk of the data folder")
                .value((disk.f_bavail * disk.f_frsize) as f64);
            page.gauge("disk_size_bytes", "The size of that disk")
                .value((disk.f_blocks * disk.f_frsize) as f64);
        }
        if let Some(expiry) = self.host.loaded().certificate_expiry {
            page.gauge(
                "certificate_expiry_time_seconds",
                "When the TLS certificate in use expires, since 1970",
            )
            .value(expiry.as_second() as f64);
        }
    }
}

#[cfg(target_os = "linux")]
fn write_process(page: &mut Page) -> Option<()> {
    let process = procfs::process::Process::myself().ok()?;
    let stat = process.stat().ok()?;
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    page.family("process_cpu_seconds_total", "counter", "CPU time, in user and system mode")
        .value(seconds(stat.utime + stat.stime));
    page.gauge("process_resident_memory_bytes", "Resident memory")
        .value((stat.rss * procfs::page_size()) as f64);
    let started = procfs::boot_time_secs().ok()? as f64 + seconds(stat.starttime);
    page.gauge("process_start_time_seconds", "When the process started, since 1970").value(started);
    let open = process.fd_count().ok()?;
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).current?;
    page.gauge("process_open_fds", "Open file descriptors").value(open as f64);
    page.gauge("process_max_fds", "The limit on open file descriptors").value(most as f64);
    Some(())
}

struct Page {
    text: String,
    /// The one that samples belong to now.
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let _ = writeln!(self.text, "# HELP a2a_mesh_{name} {help}\n# TYPE a2a_mesh_{name} {kind}");
        self
    }

    fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "gauge", help)
    }

    fn value(&mut self, value: f64) {
        let _ = writeln!(self.text, "a2a_mesh_{} {value}", self.family);
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        let labels: Vec<_> = labels
            .iter()
            .map(|(name, text)| format!("{name}=\"{}\"", sanitize_label_value(text)))
            .collect();
        let _ = writeln!(self.text, "a2a_mesh_{}{{{}}} {value}", self.family, labels.join(","));
    }
}
