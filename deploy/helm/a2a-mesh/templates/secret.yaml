{{- if not .Values.existingSecret }}
{{- $name := include "a2a-mesh.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
  annotations:
    # It outlives the release as the volumes do: a new mesh secret would void every invite.
    helm.sh/resource-policy: keep
data:
  {{- range list "mesh.secret" "admin.token" "metrics.token" "app.token" }}
  {{ . }}: {{ get $kept . | default (randBytes 32 | sha256sum | b64enc) }}
  {{- end }}
{{- end }}
