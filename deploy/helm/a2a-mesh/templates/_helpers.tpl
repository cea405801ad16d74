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

{{/* Not empty if the pods share a database. `helm upgrade --reuse-values` leaves newer tables out. */}}
{{- define "a2a-mesh.shared" -}}
{{ with .Values.database }}{{ if or .url .urlSecret }}true{{ end }}{{ end }}
{{- end }}

{{- define "a2a-mesh.secretKey" -}}
{{ (.Values.meshSecret).key | default "mesh.secret" }}
{{- end }}

{{/* Refuses values that contradict each other. No message quotes the URL, which holds a password. */}}
{{- define "a2a-mesh.check" -}}
{{- $database := .Values.database | default dict }}
{{- $most := (.Values.autoscaling | default dict).maxReplicas | int }}
{{- $hasAuthority := or $database.ca $database.caSecret }}
{{- $authority := "sslrootcert=/etc/a2a-mesh/database/ca.crt" }}
{{- $own := fromToml .Values.config }}
{{- if dig "node" "shutdown_timeout" "" $own }}
  {{- fail "the pod's grace period must cover node.shutdown_timeout; remove it from config, and set drainSeconds" }}
{{- else if dig "node" "shutdown_delay" "" $own }}
  {{- fail "the pod's grace period must cover node.shutdown_delay; remove it from config, and set leaveSeconds" }}
{{- else if and .Values.operators (dig "admin" "operators" "" $own) }}
  {{- fail "set operators, or admin.operators in config, not both" }}
{{- else if eq (include "a2a-mesh.secretKey" .) ((.Values.meshSecret).previousKey | default "") }}
  {{- fail "meshSecret.previousKey is the same as meshSecret.key; give the new secret a new key" }}
{{- end }}
{{- if and (.Values.autoscaling | default dict).metrics (not $most) }}
  {{- fail "autoscaling.metrics needs autoscaling.maxReplicas" }}
{{- end }}
{{- if not (include "a2a-mesh.shared" .) }}
  {{- if $most }}
    {{- fail "autoscaling needs database.url or database.urlSecret, since a pod with its own volume takes its tasks with it" }}
  {{- else if $hasAuthority }}
    {{- fail "a database's CA needs database.url or database.urlSecret" }}
  {{- end }}
{{- else if and $database.url $database.urlSecret }}
  {{- fail "set database.url or database.urlSecret, not both" }}
{{- else if and $database.ca $database.caSecret }}
  {{- fail "set database.ca or database.caSecret, not both" }}
{{- else if and $database.url (not (regexMatch "^postgres(ql)?://" $database.url)) }}
  {{- fail "database.url must be like postgres://user:password@host:5432/database" }}
{{- else if and $database.url $hasAuthority (not (contains $authority $database.url)) }}
  {{- fail (printf "the database's CA would not be used; add sslmode=verify-full&%s to database.url" $authority) }}
{{- else if and $database.url (not $hasAuthority) (contains $authority $database.url) }}
  {{- fail "database.url names a CA file; set database.ca or database.caSecret" }}
{{- else if dig "store" "url" "" $own }}
  {{- fail "the chart sets store.url from database; remove it from config" }}
{{- else if (.Values.storage | default dict).className }}
  {{- fail "pods that share a database have no volumes; remove storage.className" }}
{{- else if and $most (or (lt $most (int .Values.replicas)) (lt (int .Values.replicas) 1)) }}
  {{- fail "replicas is the autoscaler's minimum, so it must be from 1 to autoscaling.maxReplicas" }}
{{- end }}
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
{{- if include "a2a-mesh.shared" $root }}
{{- /* They meet in the database, so they need no bootstrap. */}}
{{- $_ := set $config "store" (dict "url" (dict "file" "/etc/a2a-mesh/database/url")) }}
{{- range $values.external.hosts }}
  {{- $addresses := list (printf "/dns4/%s/udp/18803/quic-v1" .) (printf "/dns4/%s/tcp/18803" .) }}
  {{- $_ := concat ($config.mesh.advertise | default list) $addresses | set $config.mesh "advertise" }}
{{- end }}
{{- mergeOverwrite $config $own | toToml }}
{{- else }}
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
{{- range .Values.operators }}

[[admin.operators]]
name = {{ quote . }}
token = { file = "/etc/a2a-mesh/secrets/operator-{{ . }}.token" }
{{- end }}

[mesh]
secret = { file = "/etc/a2a-mesh/secrets/{{ include "a2a-mesh.secretKey" . }}" }
{{- with (.Values.meshSecret).previousKey }}
previous_secret = { file = "/etc/a2a-mesh/secrets/{{ . }}" }
{{- end }}
mdns = false

[log]
format = "json"
{{- end }}
