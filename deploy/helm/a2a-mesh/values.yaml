# Required. Build it from deploy/Dockerfile, and push it to your registry.
image: ""
imagePullSecrets: []

replicas: 3
zone: dc

# The node's own TOML, merged over what the chart sets: listeners, data folder, secrets and bootstrap.
# The Secret's keys are files in /etc/a2a-mesh/secrets.
config: |
  [[callers]]
  name = "app"
  token = { file = "/etc/a2a-mesh/secrets/app.token" }

  [[agents]]
  name = "echo"
  kind = "echo"

# A Secret with the keys mesh.secret, admin.token, metrics.token and any that `config` names.
# Without it the chart makes one, with app.token too. Set it if the chart is rendered away from
# the cluster, as by Argo CD: each rendering would make new secrets.
existingSecret: ""
# More variables for the node, as in a container's `env`.
env: []

# How long running turns get when a pod stops.
drainSeconds: 30

storage:
  size: 10Gi
  # Empty means the cluster's default. SQLite needs a block device, not NFS.
  className: ""

# The A2A listener, for callers.
service:
  type: ClusterIP
  annotations: {}

# For nodes outside the cluster, which must be able to dial a pod of their choice.
# The nth DNS name is announced by the nth pod, which gets a LoadBalancer for port 18803.
# Point the name at that. Two are enough for a spare relay.
external:
  hosts: []
  annotations: {}

# The first three need the Prometheus Operator.
monitoring:
  # Scrapes the pods.
  serviceMonitor: false
  # Scrapes the members outside this release, through the pods.
  scrapeConfig: false
  # They expect every member to be scraped.
  alerts: false
  # What your Prometheus selects those by, such as `release: kube-prometheus-stack`.
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboards: false

resources:
  requests: { cpu: 100m, memory: 256Mi }
nodeSelector: {}
tolerations: []
podAnnotations: {}

clusterDomain: cluster.local
