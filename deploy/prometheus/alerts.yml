# Each summary says what is wrong, each description what to do, and a runbook is a page of the manual.
#
# Whether a node is away, and why, is taken from the core nodes and not from `up`. They know a stop
# from a crash, they tell of boxes that are not scraped, and they say nothing of a forgotten node.
# `and on (job, instance) up == 1` ends an alert about a node's past once the node has gone.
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

      # A node that answers a scrape is not down, whatever the other side of a partition says.
      # One that shared a store is forgotten within the minute.
      - alert: A2AMeshCoreNodeDown
        expr: >-
          max by (job, node) (a2a_mesh_node_away_seconds{reason="dead", node_role="core"})
          unless on (job, node) a2a_mesh_node_away_seconds{reason!="dead"}
          unless on (job, node) label_replace(up == 1, "node", "$1", "instance", "(.*)")
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Core node {{ $labels.node }} is down or cut off.
          runbook: docs/runbooks.md#a-dead-core-node
          description: >-
            Start it. With a store of its own it needs its data folder, and its tasks and their push
            notifications wait until then. If it runs, `a2a-mesh doctor` there names the leg that
            fails. If it is gone for good, run `a2a-mesh forget {{ $labels.node }}`.

      - alert: A2AMeshInvitedNodeDown
        expr: >-
          max by (job, node) (a2a_mesh_node_away_seconds{reason="dead", node_role="invited"})
          unless on (job, node) a2a_mesh_node_away_seconds{reason!="dead"}
          unless on (job, node) label_replace(up == 1, "node", "$1", "instance", "(.*)")
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Invited node {{ $labels.node }} has been down or cut off for {{ $value | humanizeDuration }}.
          description: >-
            Check the box's power and uplink. Tasks for its agents wait until their deadline. If it
            is gone for good, run `a2a-mesh forget {{ $labels.node }}`.

      - alert: A2AMeshNodeStillStopped
        expr: max by (job, node) (a2a_mesh_node_away_seconds{reason="stopped"})
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} was stopped {{ $value | humanizeDuration }} ago, and has not returned.
          runbook: docs/runbooks.md#maintenance
          description: >-
            Start it, or run `a2a-mesh forget {{ $labels.node }}` if it has been retired. A node
            that is drained before it is stopped raises no alert.

      - alert: A2AMeshNodeLeftOut
        expr: max by (job, node) (a2a_mesh_node_away_seconds{reason="left-out"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Invited node {{ $labels.node }} has missed a change of the mesh secret, and cannot return.
          runbook: docs/runbooks.md#enrolling-a-fleet
          description: Start it with a new invite, or run `a2a-mesh forget {{ $labels.node }}`.

      # Only a target from discovery has a zone. One in a static list may be a forgotten node's.
      - alert: A2AMeshScrapeFailing
        expr: >-
          max by (job, node) (label_replace(up{job=~"a2a-mesh.*", zone!=""} == 0, "node", "$1", "instance", "(.*)"))
          unless on (job, node) a2a_mesh_node_away_seconds
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} is up, but Prometheus cannot scrape it.
          description: >-
            Prometheus's page of targets has the error. Check the node's admin.public_address and
            admin.metrics_token, and run `a2a-mesh doctor {{ $labels.node }}`.

      # From 100 nodes on, an invited node's count can be ten minutes old.
      - alert: A2AMeshPartitioned
        expr: >-
          (
            a2a_mesh_peer_density + 1 < on (job) group_left sum by (job) (up)
            or a2a_mesh_peer_density < on (job) group_left max by (job) (a2a_mesh_peer_density{role!="invited"})
          )
          unless a2a_mesh_peer_density{role="invited"} >= 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} does not see every node that is up.
          description: >-
            Compare `a2a-mesh nodes` there and on another node. Check that the mesh port is open
            between the two sides, and that their core nodes have the same mesh.secret.

      # A change of the mesh secret takes two restarts.
      - alert: A2AMeshNodeRestarting
        expr: >-
          changes(a2a_mesh_process_start_time_seconds[30m]) >= 3 and on (job, instance) up == 1
          unless on (job, instance) a2a_mesh_drained == 1
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.
          description: >-
            Read its log from before the last start, and look for an out-of-memory kill or a failed
            liveness probe.

      - alert: A2AMeshStoreFailing
        expr: >-
          increase(a2a_mesh_store_failures_total[5m]) > 0 and on (job, instance) up == 1
          unless on (job, instance) a2a_mesh_drained == 1
        labels: { severity: critical }
        annotations:
          summary: Node {{ $labels.instance }} cannot write its store, and refuses new tasks.
          runbook: docs/runbooks.md#disk-and-certificates
          description: >-
            Free space on the disk of its data folder, bring its database back, or mend the error in
            its log. Do not restart it first: results that wait in memory are stored once it can write.

      - alert: A2AMeshDiskLow
        expr: a2a_mesh_disk_free_bytes < clamp_max(a2a_mesh_disk_size_bytes / 10, 10 * 2^30)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left.
          runbook: docs/runbooks.md#disk-and-certificates
          description: >-
            Free or add space on the disk of its data folder, or lower tasks.ttl or audit.keep.

      - alert: A2AMeshDiskFilling
        expr: >-
          a2a_mesh_disk_free_bytes < clamp_max(a2a_mesh_disk_size_bytes / 4, 10 * 2^30)
          and predict_linear(a2a_mesh_disk_free_bytes[1h], 4 * 3600) < 0
          unless on (job, instance) a2a_mesh_drained == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Node {{ $labels.instance }} will fill its last {{ $value | humanize1024 }}B of disk within 4 hours.
          runbook: docs/runbooks.md#disk-and-certificates
          description: >-
            It will then refuse new tasks. Find what is writing, and free or add space. Until then,
            `a2a-mesh drain {{ $labels.instance }}` sends its work elsewhere.

      - alert: A2AMeshCertificateExpiring
        expr: (a2a_mesh_certificate_expiry_time_seconds - time() > 0) < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: The TLS certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}.
          runbook: docs/runbooks.md#disk-and-certificates
          description: Replace the files of server.tls, and reload the node.

      - alert: A2AMeshCertificateLastDay
        expr: >-
          a2a_mesh_certificate_expiry_time_seconds - time() < 86400
          unless on (job, instance) a2a_mesh_drained == 1
        labels: { severity: critical }
        annotations:
          summary: The TLS certificate of {{ $labels.instance }} has expired, or will within a day.
          runbook: docs/runbooks.md#disk-and-certificates
          description: >-
            Callers refuse an expired certificate. Replace the files of server.tls, and reload the node.

      - alert: A2AMeshStoreSlow
        expr: histogram_quantile(0.99, rate(a2a_mesh_store_commit_seconds_bucket[5m])) > 0.5 and on (job, instance) up == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Commits on {{ $labels.instance }} take up to {{ $value | humanizeDuration }}.
          description: >-
            Every send waits for a commit. Find what else is using the disk, or move node.data_dir
            to a local SSD. With PostgreSQL, look at the server's load and its synchronous standby.

      - alert: A2AMeshAuditFailing
        expr: increase(a2a_mesh_audit_failures_total[5m]) > 0 and on (job, instance) up == 1
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} is losing audit entries.
          description: >-
            Check the free space in its data folder, and that the node's user can write audit.jsonl.

      - alert: A2AMeshKeyClash
        expr: increase(a2a_mesh_key_clashes_total[15m]) > 0 and on (job, instance) up == 1
        labels: { severity: warning }
        annotations:
          summary: Another node runs with the key of {{ $labels.instance }}.
          description: >-
            One was started from a copy of the other's data folder. Stop the copy, and give it an
            empty data folder.

      - alert: A2AMeshReloadFailed
        expr: increase(a2a_mesh_reloads_total{outcome="failed"}[15m]) > 0 and on (job, instance) up == 1
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} refused a new config, and kept the old one.
          description: >-
            Run `a2a-mesh check` there, mend the file and reload. Do so before the node restarts,
            since it will not start with a bad config.

      - alert: A2AMeshActorCrashed
        expr: increase(a2a_mesh_actor_restarts_total[15m]) > 0 and on (job, instance) up == 1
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
        expr: a2a_mesh_lease_valid == 0 unless on (job, instance) a2a_mesh_drained == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Node {{ $labels.instance }} cannot renew its lease in the database, and starts no work.
          description: >-
            If every core node says so, the database is down or read-only. Otherwise the others have
            this node's tasks, and `a2a-mesh doctor` there says why it cannot reach the database.

      - alert: A2AMeshLeaseLost
        expr: increase(a2a_mesh_leases_lost_total[15m]) > 0 and on (job, instance) up == 1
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
          runbook: docs/runbooks.md#a-stuck-task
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
      # An agent whose replicas have all been drained is down on purpose.
      - alert: A2AMeshAgentDown
        expr: >-
          max by (job, agent) (a2a_mesh_replicas{state="available"}) == 0
          and on (job, agent) a2a_mesh_replicas{state="unavailable"} > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Agent {{ $labels.agent }} has no available replica, and its tasks are waiting.
          runbook: docs/runbooks.md#a-stuck-task
          description: >-
            `a2a-mesh agents` shows each replica and its problem. Start the agent or its node. A
            retired node's agents stay known until you run `a2a-mesh forget`.

      - alert: A2AMeshReplicaDown
        expr: >-
          a2a_mesh_agent_available == 0
          and on (job, agent) a2a_mesh_replicas{state="available"} > 0
          unless on (job, instance) a2a_mesh_drained == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Agent {{ $labels.agent }} is unavailable on {{ $labels.instance }}.
          description: >-
            Other replicas have its work. `a2a-mesh doctor {{ $labels.instance }}` says whether the
            agent's program, card or credentials are at fault.

      # This needs no scrape of the replicas' nodes. An invited node is not told of all replicas.
      - alert: A2AMeshReplicasLow
        expr: >-
          min by (job, agent) (a2a_mesh_replicas{state="unavailable", role!="invited"})
          >= (max by (job, agent) (a2a_mesh_replicas{state="available"}) > 0)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Agent {{ $labels.agent }} has lost half or more of its replicas, {{ $value }} in all.
          description: Run `a2a-mesh agents` to see each replica and its problem.

      - alert: A2AMeshAgentHung
        expr: >-
          max by (job, agent, instance) (a2a_mesh_stuck_seconds{reason="agent-silent"})
          unless on (job, agent, instance) increase(a2a_mesh_run_seconds_count[5m]) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: >-
            Agent {{ $labels.agent }} on {{ $labels.instance }} has been silent
            for {{ $value | humanizeDuration }}.
          runbook: docs/runbooks.md#a-stuck-task
          description: >-
            `a2a-mesh tasks --stuck --agent {{ $labels.agent }}` lists its tasks and their worker.
            Restart the agent, or add --cancel. If such silence is usual, raise tasks.silent_after.

      - alert: A2AMeshTasksStuck
        expr: max by (job, agent, reason) (a2a_mesh_stuck_seconds or a2a_mesh_stuck_elsewhere_seconds)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            Tasks of agent {{ $labels.agent }} have been stuck for up to
            {{ $value | humanizeDuration }} ({{ $labels.reason }}).
          runbook: docs/runbooks.md#a-stuck-task
          description: Run `a2a-mesh tasks --stuck --agent {{ $labels.agent }}` to see why each waits.

      # Its mean against that of the agent's other replicas. One long turn leaves the window too soon to fire.
      - alert: A2AMeshReplicaSlow
        expr: >-
          (rate(a2a_mesh_run_seconds_sum[10m]) / rate(a2a_mesh_run_seconds_count[10m]) > 1)
          > 3
          * (sum by (job, agent) (rate(a2a_mesh_run_seconds_sum[10m]))
            - on (job, agent) group_right rate(a2a_mesh_run_seconds_sum[10m]))
          / (sum by (job, agent) (rate(a2a_mesh_run_seconds_count[10m]))
            - on (job, agent) group_right rate(a2a_mesh_run_seconds_count[10m]))
          and increase(a2a_mesh_run_seconds_count[10m]) >= 5
          and on (job, instance) a2a_mesh_drained == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            Agent {{ $labels.agent }} takes {{ $value | humanizeDuration }} a turn on
            {{ $labels.instance }}, over 3 times as long as elsewhere.
          runbook: docs/runbooks.md#a-slow-replica
          description: >-
            Look at that machine's load and at what the agent calls.
            `a2a-mesh drain {{ $labels.instance }}` sends its work to the other replicas.

      # With default settings one trip is over in 76 s, so this replica has failed again.
      - alert: A2AMeshBreakerOpen
        expr: >-
          max by (job, agent, node) (a2a_mesh_breaker_state{state=~"open|recovering"}) == 1
          unless on (job, node) a2a_mesh_node_away_seconds
        for: 90s
        labels: { severity: warning }
        annotations:
          summary: Agent {{ $labels.agent }} on {{ $labels.node }} keeps going unanswered, so other replicas get its turns.
          description: >-
            `a2a-mesh tasks --state failed --agent {{ $labels.agent }}` leads to the cause. The
            breaker closes by itself once the agent is mended.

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
          runbook: docs/runbooks.md#a-stuck-task
          description: Add a replica, or raise max_concurrent if the agent has room for more.

  - name: a2a-mesh-callers
    rules:
      # The default limits are high, so a caller that has met none is compared with its own past.
      - alert: A2AMeshCallerFlooding
        expr: >-
          sum by (job, caller) (rate(a2a_mesh_caller_requests_total{caller!="(no token)"}[2m]))
          and (
            sum by (job, caller) (rate(a2a_mesh_caller_requests_total{outcome="limited"}[2m])) > 1
            or (
              sum by (job, caller) (rate(a2a_mesh_caller_requests_total[2m])) > 10
              unless sum by (job, caller) (rate(a2a_mesh_caller_requests_total[2m]))
                < 10 * sum by (job, caller) (rate(a2a_mesh_caller_requests_total[30m] offset 30m))
            ) and on (job) a2a_mesh_build_info offset 1h
          )
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: Caller {{ $labels.caller }} is flooding the mesh with {{ $value | humanize }} requests a second.
          runbook: docs/runbooks.md#a-flooding-caller
          description: >-
            `a2a-mesh audit --caller {{ $labels.caller }}` shows what it sends, and from where. Lower its
            max_requests_per_minute, or add capacity if the load is wanted.

      - alert: A2AMeshBadTokens
        expr: sum by (job) (rate(a2a_mesh_caller_requests_total{caller="(no token)"}[2m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Each second, {{ $value | humanize }} requests come without a valid token.
          runbook: docs/runbooks.md#a-stolen-token
          description: >-
            `a2a-mesh audit --refusals` shows their addresses. A caller still has a token that was withdrawn,
            or somebody is guessing.

      # The other limits refuse a request for what it is, however idle the node.
      - alert: A2AMeshOverloaded
        expr: >-
          rate(a2a_mesh_refusals_total{limit=~"requests|max_(queued|active_tasks|connections|bytes_in_flight|streams_per_caller|requests_per_minute)"}[2m]) > 0
          and on (job, instance) up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} keeps refusing work at its {{ $labels.limit }} limit.
          runbook: docs/runbooks.md#a-flooding-caller
          description: >-
            The dashboard of callers shows who is busy. If the load is wanted, add replicas or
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
