global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for the whole mesh. The alerts expect its name to begin with a2a-mesh.
  - job_name: a2a-mesh
    authorization: &token
      # Prometheus 2.42 has no default for this in service discovery.
      type: Bearer
      # The core nodes' admin.metrics_token.
      credentials_file: metrics.token
    http_sd_configs:
      # Nodes behind NAT are scraped through this host too, so use a name that leads to
      # several core nodes. Do not add a URL for each: every node would be scraped twice.
      - url: http://a2a-mesh-core:18802/prometheus/targets
        refresh_interval: 30s
        authorization: *token
