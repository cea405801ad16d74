{{- include "a2a-mesh.check" . }}
{{- $database := .Values.database | default dict }}
{{- if or $database.url $database.ca -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "a2a-mesh.name" . }}-database
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
data:
  {{- with $database.url }}
  {{ $database.urlKey | default "url" | quote }}: {{ b64enc . }}
  {{- end }}
  {{- with $database.ca }}
  {{ $database.caKey | default "ca.crt" | quote }}: {{ b64enc . }}
  {{- end }}
{{- end }}
