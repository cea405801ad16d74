{{- $name := include "a2a-mesh.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
data:
  {{- if include "a2a-mesh.shared" . }}
  a2a-mesh.toml: | {{- include "a2a-mesh.config" (list . 0) | trim | nindent 4 }}
  {{- else }}
  {{- range until (int .Values.replicas) }}
  {{ $name }}-{{ . }}.toml: | {{- include "a2a-mesh.config" (list $ .) | trim | nindent 4 }}
  {{- end }}
  {{- end }}
