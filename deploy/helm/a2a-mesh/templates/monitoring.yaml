{{- $name := include "a2a-mesh.name" . }}
{{- $labels := merge (include "a2a-mesh.labels" . | fromYaml) .Values.monitoring.labels | toYaml }}
{{- $token := dict "credentials" (dict "name" (include "a2a-mesh.secret" .) "key" "metrics.token") | toJson }}
{{- /* The alerts expect a job whose name begins with a2a-mesh. */}}
{{- $job := printf "a2a-mesh/%s/%s" .Release.Namespace .Release.Name }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "a2a-mesh.selector" . | nindent 6 }}
  endpoints:
    - port: admin
      interval: 15s
      authorization: {{ $token }}
      # The labels that /prometheus/targets would give.
      relabelings:
        - { targetLabel: job, replacement: {{ $job }} }
        - { targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
        - { targetLabel: zone, replacement: {{ quote .Values.zone }} }
        - { targetLabel: role, replacement: core }
{{- end }}
{{- if .Values.monitoring.scrapeConfig }}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  scrapeInterval: 15s
  authorization: {{ $token }}
  httpSDConfigs:
    - url: http://{{ $name }}-admin.{{ .Release.Namespace }}.svc:18802/prometheus/targets
      refreshInterval: 30s
      authorization: {{ $token }}
  relabelings:
    - { targetLabel: job, replacement: {{ $job }} }
    {{- if and .Values.monitoring.serviceMonitor (include "a2a-mesh.shared" .) }}
    {{- /* Kubernetes cuts a long pod name short before its last five characters. */}}
    - { action: drop, sourceLabels: [role, instance], regex: "core;{{ $name }}-[a-z0-9]{1,10}-?[a-z0-9]{5}" }
    {{- else if .Values.monitoring.serviceMonitor }}
    - { action: drop, sourceLabels: [instance], regex: "{{ $name }}-[0-9]+" }
    {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  {{- /* The sidecar puts every chart's files in one folder. */}}
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  a2a-mesh-{{ base $path }}: | {{- $.Files.Get $path | trim | nindent 4 }}
  {{- end }}
{{- end }}
