# Each summary says what is wrong, and each description what to do.
# `and on (job, instance) up` ends an alert about a node's past once the node has been removed.
groups:
  - name: a2a-mesh-nodes
    rules:
      - alert: A2AMeshNotScraped
        expr: absent(up{job=~"a2a-mesh.*"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus reaches no node, so the other alerts are blind.
          description: >-
            From the Prometheus host, fetch the job's /prometheus/targets URL. A 401 means that the
            token is not the nodes' admin.metrics_token. With no answer, check that a core node
            runs and that its admin.listen can be reached.

      # A node that shared a store gets 3 minutes more, in which it is forgotten and stops being a target.
      - alert: A2AMeshCoreNodeDown
        expr: >-
          up{job=~"a2a-mesh.*", role="core"} == 0
          unless on (job, instance) last_over_time(a2a_mesh_lease_valid[3m])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Core node {{ $labels.instance }} is down or cut off.
          description: >-
            Start it. With a store of its own it needs its data folder, and its tasks and their push
            notifications wait until then. If it runs, `a2a-mesh doctor` there names the leg that
            fails. If it is gone for good, run `a2a-mesh forget {{ $labels.instance }}`.

      - alert: A2AMeshInvitedNodeDown
        expr: up{job=~"a2a-mesh.*", role="invited"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Invited node {{ $labels.instance }} is down or cut off.
          description: >-
            Check the box's power and uplink, then run `a2a-mesh doctor` on it. Tasks for its agents
            wait until their deadline. If it is gone for good, run
            `a2a-mesh revoke {{ $labels.instance }}` on a core node.

      - alert: A2AMeshPartitioned
        expr: a2a_mesh_peer_density + 1 < on (job) group_left sum by (job) (up)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} does not see every node that Prometheus does.
          description: >-
            Compare `a2a-mesh nodes` there and on another node. Check that the mesh port is open
            between the two sides, and that their core nodes have the same mesh.secret.

      - alert: A2AMeshNodeRestarting
        expr: changes(a2a_mesh_process_start_time_seconds[30m]) >= 3 and on (job, instance) up
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.
          description: >-
            Read its log from before the last start, and look for an out-of-memory kill or a failed
            liveness probe.

      - alert: A2AMeshStoreFailing
        expr: increase(a2a_mesh_store_failures_total[5m]) > 0 and on (job, instance) up
        labels: { severity: critical }
        annotations:
          summary: Node {{ $labels.instance }} cannot write its store, and refuses new tasks.
          description: >-
            Free space on the disk of its data folder, bring its database back, or mend the error in
            its log. Do not restart it first: results that wait in memory are stored once it can write.

      - alert: A2AMeshStoreSlow
        expr: histogram_quantile(0.99, rate(a2a_mesh_store_commit_seconds_bucket[5m])) > 0.5 and on (job, instance) up
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Commits on {{ $labels.instance }} take up to {{ $value | humanizeDuration }}.
          description: >-
            Every send waits for a commit. Find what else is using the disk, or move node.data_dir
            to a local SSD. With PostgreSQL, look at the server's load and its synchronous standby.

      - alert: A2AMeshAuditFailing
        expr: increase(a2a_mesh_audit_failures_total[5m]) > 0 and on (job, instance) up
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} is losing audit entries.
          description: >-
            Check the free space in its data folder, and that the node's user can write audit.jsonl.

      - alert: A2AMeshKeyClash
        expr: increase(a2a_mesh_key_clashes_total[15m]) > 0 and on (job, instance) up
        labels: { severity: warning }
        annotations:
          summary: Another node runs with the key of {{ $labels.instance }}.
          description: >-
            One was started from a copy of the other's data folder. Stop the copy, and give it an
            empty data folder.

      - alert: A2AMeshReloadFailed
        expr: increase(a2a_mesh_reloads_total{outcome="failed"}[15m]) > 0 and on (job, instance) up
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} refused a new config, and kept the old one.
          description: >-
            Run `a2a-mesh check` there, mend the file and reload. Do so before the node restarts,
            since it will not start with a bad config.

      - alert: A2AMeshActorCrashed
        expr: increase(a2a_mesh_actor_restarts_total[15m]) > 0 and on (job, instance) up
        labels: { severity: warning }
        annotations:
          summary: A {{ $labels.actor }} actor crashed on {{ $labels.instance }}.
          description: >-
            It has been restarted, but this is a bug. Report it with the `panic` line from the
            node's log.

      - alert: A2AMeshFileDescriptorsLow
        expr: a2a_mesh_process_open_fds / a2a_mesh_process_max_fds > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors.
          description: >-
            Raise the hard limit (LimitNOFILE under systemd), or find the caller that leaves
            connections open.

  - name: a2a-mesh-shared-store
    rules:
      - alert: A2AMeshNoLease
        expr: a2a_mesh_lease_valid == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Node {{ $labels.instance }} cannot renew its lease in the database, and starts no work.
          description: >-
            If every core node says so, the database is down or read-only. Otherwise the others have
            this node's tasks, and `a2a-mesh doctor` there says why it cannot reach the database.

      - alert: A2AMeshLeaseLost
        expr: increase(a2a_mesh_leases_lost_total[15m]) > 0 and on (job, instance) up
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} was taken for dead while it ran, and lost its tasks to others.
          description: >-
            It did not renew its lease for 6 s. Look for a CPU limit, swapping or a paused machine,
            and for breaks in its route to the database.

      # One takeover keeps the expression true for 10 minutes, so this takes at least three.
      - alert: A2AMeshTakeoversRepeating
        expr: sum by (job) (increase(a2a_mesh_takeovers_total[10m])) > 0
        for: 25m
        labels: { severity: warning }
        annotations:
          summary: Core nodes keep vanishing without handing over their tasks.
          description: >-
            Look for out-of-memory kills and lost machines, and check that a node which is stopped
            gets 15 s more than its node.shutdown_timeout before it is killed.

      - alert: A2AMeshTasksStranded
        expr: a2a_mesh_stranded_tasks > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} has taken over {{ $value }} tasks whose agent no core node has.
          description: >-
            Start a core node with the agent as the lost node had it, at the same URL. Otherwise
            the tasks wait until their deadline.

      - alert: A2AMeshStorePoolFull
        expr: a2a_mesh_store_waiting_reads > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Reads on {{ $labels.instance }} keep waiting for a connection to the database.
          description: >-
            Look for slow statements and locks in pg_stat_activity. If the server has room, add
            core nodes, each of which brings its own connections.

  - name: a2a-mesh-agents
    rules:
      # Peers keep a breaker series for a replica whose node has gone, so they still name the agent.
      - alert: A2AMeshAgentDown
        expr: >-
          count by (job, agent) (a2a_mesh_breaker_state)
          unless on (job, agent) a2a_mesh_agent_available == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Agent {{ $labels.agent }} has no available replica, and its tasks are waiting.
          description: >-
            `a2a-mesh agents` shows each replica and its problem. Start the agent or its node. A
            retired node's agents stay known until it is revoked or mesh.forget_after passes.

      - alert: A2AMeshReplicaDown
        expr: a2a_mesh_agent_available == 0 and on (job, agent) a2a_mesh_agent_available == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Agent {{ $labels.agent }} is unavailable on {{ $labels.instance }}.
          description: >-
            Other replicas have its work. `a2a-mesh doctor` on that node says whether the agent's
            program, card or credentials are at fault.

      # With default settings one trip is over in 76 s, so this replica has failed again.
      - alert: A2AMeshBreakerOpen
        expr: max by (job, agent, node) (a2a_mesh_breaker_state{state=~"open|recovering"}) == 1
        for: 90s
        labels: { severity: warning }
        annotations:
          summary: Agent {{ $labels.agent }} on {{ $labels.node }} keeps going unanswered, so other replicas get its turns.
          description: >-
            Open one of its failed tasks in that node's console to see the cause, and mend the
            agent. The breaker closes by itself.

      - alert: A2AMeshTasksFailing
        expr: >-
          sum by (job, agent) (rate(a2a_mesh_tasks_total{state="failed"}[10m]))
          / sum by (job, agent) (rate(a2a_mesh_tasks_total[10m])) > 0.1
          and sum by (job, agent) (increase(a2a_mesh_tasks_total{state="failed"}[10m])) >= 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Agent {{ $labels.agent }} fails {{ $value | humanizePercentage }} of its tasks.
          description: >-
            Open a failed task in the console. If its deadline passed, add replicas or raise the
            agent's deadline. Otherwise the status has the agent's own error.

      - alert: A2AMeshQueueSlow
        expr: >-
          histogram_quantile(0.9, sum by (job, agent, le) (rate(a2a_mesh_queue_wait_seconds_bucket[10m]))) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Turns wait up to {{ $value | humanizeDuration }} for agent {{ $labels.agent }}.
          description: Add a replica, or raise max_concurrent if the agent has room for more.

      # The other limits refuse a request for what it is, however idle the node.
      - alert: A2AMeshOverloaded
        expr: >-
          rate(a2a_mesh_refusals_total{limit=~"requests|max_(queued|active_tasks|connections|bytes_in_flight|streams_per_caller|requests_per_minute)"}[2m]) > 0
          and on (job, instance) up
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} keeps refusing work at its {{ $labels.limit }} limit.
          description: >-
            Find the busy caller with `a2a-mesh audit`. If the load is wanted, add replicas or
            nodes, or raise that limit.

      - alert: A2AMeshPushesFailing
        expr: rate(a2a_mesh_pushes_total{outcome="failed"}[10m]) > 0 and ignoring (outcome) a2a_mesh_push_outbox > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} cannot deliver push notifications.
          description: >-
            Check that the callers' webhooks are up, and that outbound.webhooks allows them. With
            default settings, an event that is 38 minutes old is stale.
