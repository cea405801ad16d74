# For `promtool test rules`. Each case lists every alert that fires, so a series that it does not
# name is one that must stay quiet. Samples are a minute apart.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: no target answers
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x5 }
    promql_expr_test:
      - { expr: &firing 'sum without (alertstate, severity, job) (ALERTS{alertstate="firing"})', eval_time: 1m }
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="A2AMeshNotScraped"}', value: 1 }]

  - name: an invited node gets longer to return than a core node, and neither need be a target
    interval: 1m
    input_series:
      - &up { series: 'up{job="a2a-mesh", instance="dc-1", role="core"}', values: 1x200 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="dc-2", node_role="core", reason="dead"}', values: _ 0+60x20 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-3", node="dc-2", node_role="core", reason="dead"}', values: _ 0+60x20 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="edge-1", node_role="invited", reason="dead"}', values: _ 0+60x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m }
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="A2AMeshCoreNodeDown", node="dc-2"}', value: 1 }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="A2AMeshCoreNodeDown", node="dc-2"}', value: 1 }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="A2AMeshCoreNodeDown", node="dc-2"}', value: 1 }
          - { labels: '{alertname="A2AMeshInvitedNodeDown", node="edge-1"}', value: 1 }

  - name: a restart of 25 minutes fires nothing, and a stop that lasts is a warning
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="a2a-mesh", instance="dc-2", role="core"}', values: 1 0x24 1x40 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="dc-2", node_role="core", reason="stopped"}', values: _ 0+60x24 stale }
      # This one joined after the stop.
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-3", node="dc-2", node_role="core", reason="dead"}', values: _x5 0+60x20 stale }
      - { series: 'a2a_mesh_process_start_time_seconds{job="a2a-mesh", instance="dc-2"}', values: 1 stale _x24 2x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", agent="coder", state="available"}', values: 2 1x24 2x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", agent="coder", state="unavailable"}', values: 0 1x24 0x40 }
      - { series: 'a2a_mesh_breaker_state{job="a2a-mesh", agent="coder", node="dc-2", state="open"}', values: _ 1x24 stale }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="edge-1", node_role="invited", reason="stopped"}', values: _ 0+60x40 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m }
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="A2AMeshNodeStillStopped", node="edge-1"}', value: 1 }

  - name: a drained node fires nothing, whether it runs or not
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="a2a-mesh", instance="dc-2", role="core"}', values: 1x19 0x50 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="dc-2", node_role="core", reason="drained"}', values: _x20 0+60x50 }
      - { series: 'a2a_mesh_drained{job="a2a-mesh", instance="dc-2"}', values: 1x19 stale }
      - { series: 'a2a_mesh_lease_valid{job="a2a-mesh", instance="dc-2"}', values: 0x19 stale }
      - { series: 'a2a_mesh_store_failures_total{job="a2a-mesh", instance="dc-2"}', values: 0+1x19 stale }
      - { series: 'a2a_mesh_process_start_time_seconds{job="a2a-mesh", instance="dc-2"}', values: 0+1x19 stale }
      - { series: 'a2a_mesh_agent_available{job="a2a-mesh", instance="dc-2", agent="coder"}', values: 0x19 stale }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", agent="coder", state="available"}', values: 1x70 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", agent="coder", state="unavailable"}', values: 0x70 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", agent="only-there", state="available"}', values: 0x70 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", agent="only-there", state="unavailable"}', values: 0x70 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS[2h])', eval_time: 70m }

  - name: forgetting ends the alerts of a node that is still a target
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="a2a-mesh", instance="dc-2", role="core"}', values: 0x60 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="dc-2", node_role="core", reason="dead"}', values: 0+60x9 stale }
      - { series: 'up{job="a2a-mesh", instance="edge-1", role="invited"}', values: 0x60 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="edge-1", node_role="invited", reason="left-out"}', values: 0+60x9 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="A2AMeshCoreNodeDown", node="dc-2"}', value: 1 }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="A2AMeshCoreNodeDown", node="dc-2"}', value: 1 }
          - { labels: '{alertname="A2AMeshNodeLeftOut", node="edge-1"}', value: 1 }
      - { expr: *firing, eval_time: 10m }
      - { expr: *firing, eval_time: 30m }

  - name: a node is not down while either Prometheus or the mesh reaches it
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="a2a-mesh", instance="dc-2", role="core"}', values: 1x20 }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="dc-2", node_role="core", reason="dead"}', values: 0+60x20 }
      - { series: 'up{job="a2a-mesh", instance="dc-3", role="core", zone="dc"}', values: 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="A2AMeshScrapeFailing", node="dc-3"}', value: 1 }

  - name: a node misses a peer that is up
    interval: 1m
    input_series:
      - *up
      - &up2 { series: 'up{job="a2a-mesh", instance="dc-2", role="core"}', values: 1x60 }
      - { series: 'up{job="a2a-mesh", instance="edge-1", role="invited"}', values: 0x10 }
      - { series: 'a2a_mesh_peer_density{job="a2a-mesh", instance="dc-1"}', values: 1x10 }
      - { series: 'a2a_mesh_peer_density{job="a2a-mesh", instance="dc-2"}', values: 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="A2AMeshPartitioned", instance="dc-2"}', value: 1 }]

  - name: a node misses a box that is not scraped
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_peer_density{job="a2a-mesh", instance="dc-1"}', values: 21x10 }
      - { series: 'a2a_mesh_peer_density{job="a2a-mesh", instance="dc-2"}', values: 20x10 }
      - { series: 'a2a_mesh_peer_density{job="fleet", instance="dc-1", role="core"}', values: 300x10 }
      - { series: 'a2a_mesh_peer_density{job="fleet", instance="behind", role="invited"}', values: 299x10 }
      - { series: 'a2a_mesh_peer_density{job="fleet", instance="ahead", role="invited"}', values: 301x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="A2AMeshPartitioned", instance="dc-2"}', value: 1 }

  - name: three restarts are a loop, and one is an upgrade
    interval: 1m
    input_series:
      - *up
      - *up2
      - { series: 'a2a_mesh_process_start_time_seconds{job="a2a-mesh", instance="dc-1"}', values: 1 2 2 2 }
      - { series: 'a2a_mesh_process_start_time_seconds{job="a2a-mesh", instance="dc-2"}', values: 1 2 3 4 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m }
      - expr: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="A2AMeshNodeRestarting", instance="dc-2"}', value: 1 }]

  - name: single failures fire at once, and resolve
    interval: 1m
    input_series:
      - *up
      - *up2
      - { series: 'a2a_mesh_store_failures_total{job="a2a-mesh", instance="dc-1"}', values: 0 0 1x30 }
      - { series: 'a2a_mesh_audit_failures_total{job="a2a-mesh", instance="dc-1"}', values: 0 0 1x30 }
      - { series: 'a2a_mesh_key_clashes_total{job="a2a-mesh", instance="dc-1"}', values: 0 0 1x30 }
      - { series: 'a2a_mesh_reloads_total{job="a2a-mesh", instance="dc-1", outcome="failed"}', values: 0 0 1x30 }
      - { series: 'a2a_mesh_reloads_total{job="a2a-mesh", instance="dc-2", outcome="ok"}', values: 0 0 1x30 }
      - { series: 'a2a_mesh_actor_restarts_total{job="a2a-mesh", instance="dc-1", actor="task"}', values: 0 0 1x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m }
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="A2AMeshStoreFailing", instance="dc-1"}', value: 1 }
          - { labels: '{alertname="A2AMeshAuditFailing", instance="dc-1"}', value: 1 }
          - { labels: '{alertname="A2AMeshKeyClash", instance="dc-1"}', value: 1 }
          - { labels: '{alertname="A2AMeshReloadFailed", instance="dc-1", outcome="failed"}', value: 1 }
          - { labels: '{alertname="A2AMeshActorCrashed", instance="dc-1", actor="task"}', value: 1 }
      - { expr: *firing, eval_time: 20m }

  - name: a slow disk and few file descriptors
    interval: 1m
    input_series:
      - *up
      - *up2
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="dc-1", le="0.5"}', values: 0+100x20 }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="dc-1", le="1"}', values: 0+100x20 }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="dc-1", le="+Inf"}', values: 0+100x20 }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="dc-2", le="0.5"}', values: 0+90x20 }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="dc-2", le="1"}', values: 0+100x20 }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="dc-2", le="+Inf"}', values: 0+100x20 }
      - { series: 'a2a_mesh_process_open_fds{instance="dc-1"}', values: 800x20 }
      - { series: 'a2a_mesh_process_max_fds{instance="dc-1"}', values: 1024x20 }
      - { series: 'a2a_mesh_process_open_fds{instance="dc-2"}', values: 900x20 }
      - { series: 'a2a_mesh_process_max_fds{instance="dc-2"}', values: 1024x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="A2AMeshStoreSlow", instance="dc-2"}', value: 1 }
          - { labels: '{alertname="A2AMeshFileDescriptorsLow", instance="dc-2"}', value: 1 }

  - name: an agent is down when no core node knows an available replica
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="gone", state="available"}', values: 1 0x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="gone", state="unavailable"}', values: 0 1x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="cut-off", state="available"}', values: 0x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="cut-off", state="unavailable"}', values: 1x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-3", agent="cut-off", state="available"}', values: 1x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-3", agent="cut-off", state="unavailable"}', values: 0x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="half", state="available"}', values: 2 1x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="half", state="unavailable"}', values: 0 1x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="box", role="invited", agent="half", state="unavailable"}', values: 0x41 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="most", state="available"}', values: 9x40 }
      - { series: 'a2a_mesh_replicas{job="a2a-mesh", instance="dc-1", agent="most", state="unavailable"}', values: 1x40 }
      - { series: 'a2a_mesh_agent_available{job="a2a-mesh", instance="dc-2", agent="half"}', values: 1 0x40 }
      - { series: 'a2a_mesh_agent_available{job="a2a-mesh", instance="dc-2", agent="gone"}', values: 1 0x40 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="A2AMeshAgentDown", agent="gone"}', value: 1 }
          - { labels: '{alertname="A2AMeshReplicaDown", instance="dc-2", agent="half"}', value: 1 }
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="A2AMeshAgentDown", agent="gone"}', value: 1 }
          - { labels: '{alertname="A2AMeshReplicaDown", instance="dc-2", agent="half"}', value: 1 }
          - { labels: '{alertname="A2AMeshReplicasLow", agent="half"}', value: 1 }

  - name: a silent replica is hung unless it ends other turns, and any task that stays stuck fires
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_stuck_seconds{job="a2a-mesh", instance="dc-2", agent="hung", reason="agent-silent"}', values: 120+60x20 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-1", agent="hung"}', values: 0+9x20 }
      - { series: 'a2a_mesh_stuck_seconds{job="a2a-mesh", instance="dc-2", agent="busy", reason="agent-silent"}', values: 120+60x20 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-2", agent="busy"}', values: 0+9x20 }
      - { series: 'a2a_mesh_stuck_seconds{job="a2a-mesh", instance="dc-1", agent="thinks", reason="agent-silent"}', values: 120 180 240 stale }
      - { series: 'a2a_mesh_stuck_seconds{job="a2a-mesh", instance="dc-1", agent="none", reason="no-replica"}', values: 120+60x20 }
      - { series: 'a2a_mesh_stuck_elsewhere_seconds{job="a2a-mesh", instance="dc-1", agent="far", reason="queued"}', values: 120+60x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m }
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="A2AMeshAgentHung", agent="hung", instance="dc-2"}', value: 1 }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="A2AMeshAgentHung", agent="hung", instance="dc-2"}', value: 1 }
          - { labels: '{alertname="A2AMeshTasksStuck", agent="hung", reason="agent-silent"}', value: 1 }
          - { labels: '{alertname="A2AMeshTasksStuck", agent="busy", reason="agent-silent"}', value: 1 }
          - { labels: '{alertname="A2AMeshTasksStuck", agent="far", reason="queued"}', value: 1 }
          - { labels: '{alertname="A2AMeshTasksStuck", agent="none", reason="no-replica"}', value: 1 }

  - name: a replica is slow beside its others, and not alone, by milliseconds or for one turn
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_drained{job="a2a-mesh", instance="dc-1"}', values: 0x40 }
      - { series: 'a2a_mesh_drained{job="a2a-mesh", instance="dc-2"}', values: 0x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-1", agent="coder"}', values: 0+200x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-1", agent="coder"}', values: 0+100x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-2", agent="coder"}', values: 0+14x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-2", agent="coder"}', values: 0+2x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-1", agent="alike"}', values: 0+200x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-1", agent="alike"}', values: 0+100x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-2", agent="alike"}', values: 0+10x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-2", agent="alike"}', values: 0+2x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-2", agent="alone"}', values: 0+900x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-2", agent="alone"}', values: 0+9x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-1", agent="quick"}', values: 0+1x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-1", agent="quick"}', values: 0+100x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-2", agent="quick"}', values: 0+50x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-2", agent="quick"}', values: 0+100x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-1", agent="once"}', values: 0+1x40 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-1", agent="once"}', values: 0+1x40 }
      - { series: 'a2a_mesh_run_seconds_sum{job="a2a-mesh", instance="dc-2", agent="once"}', values: 0+1x9 900+1x30 }
      - { series: 'a2a_mesh_run_seconds_count{job="a2a-mesh", instance="dc-2", agent="once"}', values: 0+1x40 }
    promql_expr_test:
      - { expr: *firing, eval_time: 12m }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="A2AMeshReplicaSlow", instance="dc-2", agent="coder"}', value: 1 }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="A2AMeshReplicaSlow", instance="dc-2", agent="coder"}', value: 1 }

  - name: a caller floods when it keeps meeting limits or sends ten times its usual
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_build_info{job="a2a-mesh", instance="dc-1"}', values: 1x90 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-1", caller="steady", outcome="served"}', values: 0+6000x90 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-1", caller="burst", outcome="limited"}', values: 0x70 900x20 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-1", caller="woken", outcome="served"}', values: 0x70 300+300x20 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-1", caller="limited", outcome="limited"}', values: 0x70 45+45x20 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-2", caller="limited", outcome="limited"}', values: 0x70 45+45x20 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-1", caller="surge", outcome="served"}', values: 0+60x70 7200+3000x20 }
      - { series: 'a2a_mesh_caller_requests_total{job="a2a-mesh", instance="dc-1", caller="(no token)", outcome="limited"}', values: 0x70 900+900x20 }
    promql_expr_test:
      # With no past to compare with, the steady caller is not new.
      - { expr: *firing, eval_time: 10m }
      - { expr: *firing, eval_time: 73m }
      - expr: *firing
        eval_time: 77m
        exp_samples:
          - { labels: '{alertname="A2AMeshCallerFlooding", caller="limited"}', value: 1 }
          - { labels: '{alertname="A2AMeshCallerFlooding", caller="surge"}', value: 1 }
          - { labels: '{alertname="A2AMeshBadTokens"}', value: 1 }

  - name: a disk is low by both share and bytes, and critical when it will soon be full
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_disk_size_bytes{job="a2a-mesh", instance="low"}', values: 50e9x30 }
      - { series: 'a2a_mesh_disk_free_bytes{job="a2a-mesh", instance="low"}', values: 4e9x30 }
      - { series: 'a2a_mesh_disk_size_bytes{job="a2a-mesh", instance="huge"}', values: 4e12x30 }
      - { series: 'a2a_mesh_disk_free_bytes{job="a2a-mesh", instance="huge"}', values: 1e11x30 }
      - { series: 'a2a_mesh_disk_size_bytes{job="a2a-mesh", instance="small"}', values: 8e9x30 }
      - { series: 'a2a_mesh_disk_free_bytes{job="a2a-mesh", instance="small"}', values: 4e9x30 }
      - { series: 'a2a_mesh_disk_size_bytes{job="a2a-mesh", instance="filling"}', values: 50e9x30 }
      - { series: 'a2a_mesh_disk_free_bytes{job="a2a-mesh", instance="filling"}', values: 9000000000-100000000x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="A2AMeshDiskLow", instance="low"}', value: 1 }
          - { labels: '{alertname="A2AMeshDiskFilling", instance="filling"}', value: 1 }

  - name: a certificate warns for a week, and is critical from its last day on
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_certificate_expiry_time_seconds{job="a2a-mesh", instance="month"}', values: 2592000x5 }
      - { series: 'a2a_mesh_certificate_expiry_time_seconds{job="a2a-mesh", instance="week"}', values: 518400x5 }
      - { series: 'a2a_mesh_certificate_expiry_time_seconds{job="a2a-mesh", instance="expired"}', values: 1x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="A2AMeshCertificateExpiring", instance="week"}', value: 1 }
          - { labels: '{alertname="A2AMeshCertificateLastDay", instance="expired"}', value: 1 }

  - name: a breaker that opens again fires once for all homes, and a single trip not at all
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_breaker_state{instance="dc-1", agent="coder", node="dc-2", state="open"}', values: 1 0 0 0 }
      - { series: 'a2a_mesh_breaker_state{instance="dc-1", agent="coder", node="dc-2", state="recovering"}', values: 0 1 0 0 }
      - { series: 'a2a_mesh_breaker_state{instance="dc-1", agent="coder", node="dc-3", state="open"}', values: 1 0 1 0 }
      - { series: 'a2a_mesh_breaker_state{instance="dc-1", agent="coder", node="dc-3", state="recovering"}', values: 0 1 0 0 }
      - { series: 'a2a_mesh_breaker_state{instance="dc-2", agent="coder", node="dc-3", state="open"}', values: 1 0 1 0 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m }
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="A2AMeshBreakerOpen", agent="coder", node="dc-3"}', value: 1 }]
      - { expr: *firing, eval_time: 3m }

  - name: failures count when they are both many and a large share
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_tasks_total{agent="bad", state="failed"}', values: 0+2x20 }
      - { series: 'a2a_mesh_tasks_total{agent="bad", state="completed"}', values: 0+8x20 }
      - { series: 'a2a_mesh_tasks_total{agent="busy", state="failed"}', values: 0+2x20 }
      - { series: 'a2a_mesh_tasks_total{agent="busy", state="completed"}', values: 0+98x20 }
      - { series: 'a2a_mesh_tasks_total{agent="rare", state="failed"}', values: 0 0 0 1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m }
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="A2AMeshTasksFailing", agent="bad"}', value: 1 }]

  - name: long waits and steady refusals fire, and a burst or a bad request does not
    interval: 1m
    input_series:
      - *up
      - *up2
      - { series: 'a2a_mesh_queue_wait_seconds_bucket{agent="slow", le="60"}', values: 0+5x20 }
      - { series: 'a2a_mesh_queue_wait_seconds_bucket{agent="slow", le="300"}', values: 0+10x20 }
      - { series: 'a2a_mesh_queue_wait_seconds_bucket{agent="slow", le="+Inf"}', values: 0+10x20 }
      - { series: 'a2a_mesh_queue_wait_seconds_bucket{agent="fast", le="60"}', values: 0+99x20 }
      - { series: 'a2a_mesh_queue_wait_seconds_bucket{agent="fast", le="300"}', values: 0+100x20 }
      - { series: 'a2a_mesh_queue_wait_seconds_bucket{agent="fast", le="+Inf"}', values: 0+100x20 }
      - { series: 'a2a_mesh_refusals_total{job="a2a-mesh", instance="dc-1", limit="max_queued"}', values: 0+10x20 }
      - { series: 'a2a_mesh_refusals_total{job="a2a-mesh", instance="dc-2", limit="max_queued"}', values: 0x9 500x10 }
      - { series: 'a2a_mesh_refusals_total{job="a2a-mesh", instance="dc-2", limit="max_body_size"}', values: 0+10x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="A2AMeshQueueSlow", agent="slow"}', value: 1 }
          - { labels: '{alertname="A2AMeshOverloaded", instance="dc-1", limit="max_queued"}', value: 1 }

  - name: failed pushes count only while some are stuck
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_pushes_total{instance="dc-1", outcome="failed"}', values: 0+1x20 }
      - { series: 'a2a_mesh_push_outbox{instance="dc-1"}', values: 3x20 }
      - { series: 'a2a_mesh_pushes_total{instance="dc-2", outcome="failed"}', values: 0+1x20 }
      - { series: 'a2a_mesh_push_outbox{instance="dc-2"}', values: 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m }
      - expr: *firing
        eval_time: 16m
        exp_samples: [{ labels: '{alertname="A2AMeshPushesFailing", instance="dc-1", outcome="failed"}', value: 1 }]

  - name: a node that shared a store is forgotten before it fires
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="a2a-mesh", instance="dc-2", role="core"}', values: 1 0 0 0 stale }
      - { series: 'a2a_mesh_node_away_seconds{job="a2a-mesh", instance="dc-1", node="dc-2", node_role="core", reason="dead"}', values: _ 10 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m }
      - { expr: *firing, eval_time: 2m }
      - { expr: *firing, eval_time: 5m }

  - name: the alerts about a node's past end when it has gone, though it is still a target
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="a2a-mesh", instance="gone", role="core"}', values: 1x12 0 }
      - { series: 'a2a_mesh_process_start_time_seconds{job="a2a-mesh", instance="gone"}', values: &rising 0+1x12 stale }
      - { series: 'a2a_mesh_store_failures_total{job="a2a-mesh", instance="gone"}', values: *rising }
      - { series: 'a2a_mesh_audit_failures_total{job="a2a-mesh", instance="gone"}', values: *rising }
      - { series: 'a2a_mesh_key_clashes_total{job="a2a-mesh", instance="gone"}', values: *rising }
      - { series: 'a2a_mesh_reloads_total{job="a2a-mesh", instance="gone", outcome="failed"}', values: *rising }
      - { series: 'a2a_mesh_actor_restarts_total{job="a2a-mesh", instance="gone", actor="task"}', values: *rising }
      - { series: 'a2a_mesh_leases_lost_total{job="a2a-mesh", instance="gone"}', values: *rising }
      - { series: 'a2a_mesh_refusals_total{job="a2a-mesh", instance="gone", limit="max_queued"}', values: *rising }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="gone", le="1"}', values: *rising }
      - { series: 'a2a_mesh_store_commit_seconds_bucket{job="a2a-mesh", instance="gone", le="+Inf"}', values: *rising }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 12m, exp_samples: [{ labels: '{}', value: 9 }] }
      - { expr: *firing, eval_time: 13m }

  - name: a lease that stays away fires, a failover does not, and a lost one does at once
    interval: 1m
    input_series:
      - *up
      - *up2
      - { series: 'a2a_mesh_lease_valid{job="a2a-mesh", instance="dc-1"}', values: 1 0 1x20 }
      - { series: 'a2a_mesh_lease_valid{job="a2a-mesh", instance="dc-2"}', values: 1 0 0 1x20 }
      - { series: 'a2a_mesh_leases_lost_total{job="a2a-mesh", instance="dc-1"}', values: 0x20 }
      - { series: 'a2a_mesh_leases_lost_total{job="a2a-mesh", instance="dc-2"}', values: 0 0 0 1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m }
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="A2AMeshNoLease", instance="dc-2"}', value: 1 }]
      - expr: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="A2AMeshLeaseLost", instance="dc-2"}', value: 1 }]
      - { expr: *firing, eval_time: 20m }

  - name: two takeovers are quiet however large, and a third fires
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_takeovers_total{job="a2a-mesh", instance="dc-1"}', values: 0 500x17 501x40 }
      - { series: 'a2a_mesh_takeovers_total{job="a2a-mesh", instance="dc-2"}', values: 0x9 500x50 }
      - { series: 'a2a_mesh_takeovers_total{job="a2a-mesh/quiet", instance="dc-1"}', values: 0 500x8 900x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 25m }
      - expr: *firing
        eval_time: 26m
        exp_samples: [{ labels: '{alertname="A2AMeshTakeoversRepeating"}', value: 1 }]
      - { expr: *firing, eval_time: 30m }

  - name: stranded tasks and waiting reads fire when they last
    interval: 1m
    input_series:
      - *up
      - { series: 'a2a_mesh_stranded_tasks{instance="dc-1"}', values: 4 4 0x10 }
      - { series: 'a2a_mesh_stranded_tasks{instance="dc-2"}', values: 1x10 }
      - { series: 'a2a_mesh_store_waiting_reads{instance="dc-1"}', values: 2x10 }
      - { series: 'a2a_mesh_store_waiting_reads{instance="dc-2"}', values: 90 90 0 90 90 90 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="A2AMeshTasksStranded", instance="dc-2"}', value: 1 }
          - { labels: '{alertname="A2AMeshStorePoolFull", instance="dc-1"}', value: 1 }
