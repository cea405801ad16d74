{{- if not .Values.existingSecret }}
{{- $name := include "a2a-mesh.name" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $kept := $stored.data | default dict }}
{{- $key := include "a2a-mesh.secretKey" . }}
{{- $previousKey := (.Values.meshSecret).previousKey }}
{{- /* Values that were left out of an upgrade must not lose the secret that the mesh now has. */}}
{{- $keyInUse := dig "metadata" "annotations" "a2a-mesh/mesh-secret-key" "mesh.secret" $stored }}
{{- if and $kept (not (has $keyInUse (list $key $previousKey))) }}
  {{- fail (printf "the mesh secret is under the key %s; give that as meshSecret.key, or to change the secret as meshSecret.previousKey" $keyInUse) }}
{{- else if and $kept $previousKey (not (hasKey $kept $previousKey)) }}
  {{- fail (printf "the Secret %s has no key %s; empty meshSecret.previousKey" $name $previousKey) }}
{{- end }}
{{- $keys := list $key $previousKey "admin.token" "metrics.token" "app.token" | compact }}
{{- range .Values.operators }}
  {{- $keys = printf "operator-%s.token" . | append $keys }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
  annotations:
    # It outlives the release as the volumes do: a new mesh secret would void every invite.
    helm.sh/resource-policy: keep
    a2a-mesh/mesh-secret-key: {{ quote $key }}
data:
  {{- range $keys }}
  {{ quote . }}: {{ get $kept . | default (randBytes 32 | sha256sum | b64enc) }}
  {{- end }}
{{- end }}
