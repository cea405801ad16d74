{{- $name := include "a2a-mesh.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
data:
  {{- range until (int .Values.replicas) }}
  {{ $name }}-{{ . }}.toml: | {{- include "a2a-mesh.config" (list $ .) | trim | nindent 4 }}
  {{- end }}
