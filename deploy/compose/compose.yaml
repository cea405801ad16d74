# Three core nodes, an invited edge node, Prometheus and Grafana. Run ./make-env first.
# `./make-env postgres` turns on the profile in which the core nodes share a database.
name: a2a-mesh

x-node: &node
  image: a2a-mesh
  pull_policy: never
  restart: unless-stopped
  # Above node.shutdown_delay and node.shutdown_timeout together, so that running turns can end.
  stop_grace_period: 45s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-core: &core
  <<: *node
  environment:
    MESH_SECRET: ${MESH_SECRET:?run ./make-env first}
    # Only while the mesh secret is being changed. The config has a line to turn on for it.
    PREVIOUS_MESH_SECRET: ${PREVIOUS_MESH_SECRET:-}
    ADMIN_TOKEN: ${ADMIN_TOKEN:?run ./make-env first}
    METRICS_TOKEN: ${METRICS_TOKEN:?run ./make-env first}
    APP_TOKEN: ${APP_TOKEN:?run ./make-env first}
    DATABASE_URL: ${POSTGRES_PASSWORD:+postgres://mesh:${POSTGRES_PASSWORD}@postgres/mesh}
  depends_on:
    postgres: { condition: service_healthy, required: false }
  networks:
    # The name that Prometheus asks. Any core node can answer for the whole mesh.
    datacenter: { aliases: [a2a-mesh-core] }
    wan: {}

# A profile cannot change another service, so the password that comes with it picks the config.
x-config: &config ./core${POSTGRES_PASSWORD:+-postgres}.toml:/etc/a2a-mesh/a2a-mesh.toml:ro

services:
  dc-1:
    <<: *core
    # The other nodes use the image that this one builds.
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    pull_policy: build
    hostname: dc-1
    volumes: [dc-1:/var/lib/a2a-mesh, *config]
    ports: ["127.0.0.1:18800:18800", "127.0.0.1:18802:18802"]

  dc-2:
    <<: *core
    hostname: dc-2
    volumes: [dc-2:/var/lib/a2a-mesh, *config]

  dc-3:
    <<: *core
    hostname: dc-3
    volumes: [dc-3:/var/lib/a2a-mesh, *config]

  postgres:
    profiles: [postgres]
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mesh
      # Not marked as required, which would hold without the profile too. The image refuses an empty one.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      # By TCP, which stays closed while the image sets up a new database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mesh]
      interval: 2s
      start_period: 1m
    networks: [datacenter]
    volumes: [postgres:/var/lib/postgresql/data]

  # Does what an operator would: leaves an invite for edge-1, unless that has joined.
  invite:
    <<: *node
    restart: "no"
    depends_on:
      dc-1: { condition: service_healthy }
    environment:
      A2A_MESH_ADMIN: http://dc-1:18802
      A2A_MESH_ADMIN_TOKEN: ${ADMIN_TOKEN:?run ./make-env first}
    entrypoint: [sh, -c]
    command:
      - >-
        test -e admission ||
        a2a-mesh invite --name edge-1 --agents shout --address /dns4/dc-1/tcp/18803 >invite
    networks: [datacenter]
    volumes: [edge-1:/var/lib/a2a-mesh]

  # It has no mesh secret, and shares no network with Prometheus.
  edge-1:
    <<: *node
    hostname: edge-1
    depends_on:
      invite: { condition: service_completed_successfully }
    entrypoint: [tini, --, sh, -c]
    command: ['A2A_MESH_JOIN=$$(cat invite) exec a2a-mesh run']
    networks: [wan]
    volumes: [edge-1:/var/lib/a2a-mesh, ../config/edge.toml:/etc/a2a-mesh/a2a-mesh.toml:ro]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    networks: [datacenter]
    ports: ["127.0.0.1:9090:9090"]
    secrets:
      - { source: metrics-token, target: /etc/prometheus/metrics.token }
    volumes:
      - prometheus:/prometheus
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-env first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /usr/share/a2a-mesh/grafana/dashboards/overview.json
    networks: [datacenter]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/dashboards:/usr/share/a2a-mesh/grafana/dashboards:ro

networks: { datacenter: {}, wan: {} }
secrets:
  metrics-token: { environment: METRICS_TOKEN }
volumes: { dc-1: {}, dc-2: {}, dc-3: {}, edge-1: {}, postgres: {}, prometheus: {}, grafana: {} }
