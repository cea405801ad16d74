{{/* Short enough to take a suffix, or a StatefulSet's revision hash, within 63 characters. */}}
{{- define "a2a-mesh.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "a2a-mesh.secret" -}}
{{ .Values.existingSecret | default (include "a2a-mesh.name" .) }}
{{- end }}

{{- define "a2a-mesh.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "a2a-mesh.labels" -}}
{{ include "a2a-mesh.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The config of one pod. Takes the root context and the pod's ordinal. */}}
{{- define "a2a-mesh.config" -}}
{{- $root := index . 0 }}
{{- $ordinal := index . 1 }}
{{- $values := $root.Values }}
{{- $name := include "a2a-mesh.name" $root }}
{{- $own := fromToml $values.config }}
{{- with $own.Error }}{{ fail (printf "config is not TOML: %s" .) }}{{ end }}
{{- $config := include "a2a-mesh.defaults" $root | fromToml }}
{{- $seeds := list }}
{{- range until (min 3 $values.replicas | int) }}
  {{- $seeds = printf "/dns4/%s-%d.%s-peers.%s.svc.%s/tcp/18803" $name . $name $root.Release.Namespace $values.clusterDomain | append $seeds }}
{{- end }}
{{- if lt $ordinal (len $values.external.hosts) }}
  {{- $host := index $values.external.hosts $ordinal }}
  {{- $_ := set $config.mesh "advertise" (list (printf "/dns4/%s/udp/18803/quic-v1" $host) (printf "/dns4/%s/tcp/18803" $host)) }}
{{- end }}
{{- /* More seeds, such as another cluster's, must not displace the pods. */}}
{{- $seeds = dig "mesh" "bootstrap" list $own | concat $seeds }}
{{- $config = mergeOverwrite $config $own }}
{{- $_ := set $config.mesh "bootstrap" $seeds }}
{{- toToml $config }}
{{- end }}

{{- define "a2a-mesh.defaults" -}}
[node]
zone = {{ .Values.zone | quote }}
# Below the volume's root, so that the node makes the folder and keeps it private.
data_dir = "/var/lib/a2a-mesh/data"
shutdown_timeout = "{{ int .Values.drainSeconds }}s"

[server]
listen = "0.0.0.0:18800"

[admin]
listen = "0.0.0.0:18802"
token = { file = "/etc/a2a-mesh/secrets/admin.token" }
metrics_token = { file = "/etc/a2a-mesh/secrets/metrics.token" }

[mesh]
secret = { file = "/etc/a2a-mesh/secrets/mesh.secret" }
mdns = false

[log]
format = "json"
{{- end }}
