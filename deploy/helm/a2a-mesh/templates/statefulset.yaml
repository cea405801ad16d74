{{- if not (include "a2a-mesh.shared" .) }}
{{- $name := include "a2a-mesh.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ int .Values.replicas }}
  podManagementPolicy: Parallel
  # Time for a restarted pod to rejoin before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "a2a-mesh.selector" . | nindent 6 }}
  template: {{- include "a2a-mesh.pod" . | nindent 4 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.storage.size }} }
{{- end }}
