{{- if include "a2a-mesh.shared" . }}
{{- $name := include "a2a-mesh.name" . }}
{{- $autoscaling := .Values.autoscaling | default dict -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
spec:
  {{- /* Otherwise each upgrade would undo the autoscaler's work. */}}
  {{- if not $autoscaling.maxReplicas }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # A pod that stops hands its tasks to the others, so its successor must be there first.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "a2a-mesh.selector" . | nindent 6 }}
  template: {{- include "a2a-mesh.pod" . | nindent 4 }}
{{- if $autoscaling.maxReplicas }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }} }
  minReplicas: {{ int .Values.replicas }}
  maxReplicas: {{ int $autoscaling.maxReplicas }}
  metrics:
    {{- with $autoscaling.metrics }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target: { type: AverageValue, averageValue: 500m }
    {{- end }}
  behavior:
    # One at a time, since each moves its tasks and the invited nodes that it relays for.
    scaleDown:
      policies: [{ type: Pods, value: 1, periodSeconds: 60 }]
{{- end }}
{{- end }}
