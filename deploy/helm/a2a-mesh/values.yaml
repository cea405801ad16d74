# The chart needs Helm 3.17 or later.

# Required. Build it from deploy/Dockerfile, and push it to your registry.
image: ""
imagePullSecrets: []

# With autoscaling, the minimum. Without `database`, change it here and not by `kubectl scale`,
# since each pod needs a config of its own.
replicas: 3
zone: dc

# The node's own TOML, merged over what the chart sets: listeners, data folder, secrets, and bootstrap or store.
# The Secret's keys are files in /etc/a2a-mesh/secrets.
config: |
  [[callers]]
  name = "app"
  token = { file = "/etc/a2a-mesh/secrets/app.token" }

  [[agents]]
  name = "echo"
  kind = "echo"

# A Secret with the keys mesh.secret, admin.token, metrics.token and any that other values name.
# Without it the chart makes one, with app.token too. Set it if the chart is rendered away from
# the cluster, as by Argo CD: each rendering would make new secrets.
existingSecret: ""
# The Secret's key that has the mesh secret. To change that secret, name a new key, which the chart
# fills unless there is an existingSecret, and give the old one as `previousKey`. Empty that again
# once `a2a-mesh doctor` says that every node has the new secret.
meshSecret:
  key: mesh.secret
  previousKey: ""
# Names for the audit log. Each has an admin token of its own, under the key operator-<name>.token.
operators: []
# More variables for the node, as in a container's `env`.
env: []

# How long a pod that is to stop goes on serving, so that the Service and any balancer drop it first.
leaveSeconds: 5
# How long running turns get after that.
drainSeconds: 30

# With `url` or `urlSecret`, the pods keep everything in PostgreSQL, and are a Deployment with no
# volumes. Otherwise they are a StatefulSet, and each keeps its own tasks in `storage`.
database:
  # Like postgres://user:password@host:5432/database?sslmode=verify-full. The chart puts it in a Secret.
  url: ""
  # Or a Secret of yours that has the URL under `urlKey`. Restart the pods when it changes.
  urlSecret: ""
  urlKey: url
  # A private CA in PEM, or a Secret of yours that has it under `caKey`.
  # The URL must name it: sslrootcert=/etc/a2a-mesh/database/ca.crt
  ca: ""
  caSecret: ""
  caKey: ca.crt

# Needs `database`.
autoscaling:
  # 0 means no autoscaler.
  maxReplicas: 0
  # As in a HorizontalPodAutoscaler. Empty means 500m of CPU for each pod.
  metrics: []

# Not used with `database`.
storage:
  size: 10Gi
  # Empty means the cluster's default. SQLite needs a block device, not NFS.
  className: ""

# The A2A listener, for callers.
service:
  type: ClusterIP
  annotations: {}

# The DNS names that nodes outside the cluster dial, on port 18803.
# Without `database`, the nth pod announces the nth name and gets a LoadBalancer. Point the name at
# that. Two are enough for a spare relay.
# With `database`, every pod announces them, and all share one LoadBalancer. One name is enough.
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
