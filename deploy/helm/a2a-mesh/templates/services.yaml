{{- $name := include "a2a-mesh.name" . }}
{{- $shared := include "a2a-mesh.shared" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "a2a-mesh.selector" . | nindent 4 }}
  ports:
    - { name: a2a, port: 18800, targetPort: a2a }
---
# Apart from the above, so that exposing the agents does not expose the console.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-admin
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
spec:
  {{- if $shared }}
  # No pod is ready while the database is down, which is when the metrics are needed.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "a2a-mesh.selector" . | nindent 4 }}
  ports:
    - { name: admin, port: 18802, targetPort: admin }
{{- if not $shared }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-peers
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A pod that is draining still has turns to report to its peers.
  publishNotReadyAddresses: true
  selector: {{- include "a2a-mesh.selector" . | nindent 4 }}
  ports:
    - { name: mesh-tcp, port: 18803, protocol: TCP }
    - { name: mesh-quic, port: 18803, protocol: UDP }
{{- if gt (len .Values.external.hosts) (int .Values.replicas) }}
{{- fail "external.hosts has more names than there are replicas" }}
{{- end }}
{{- range until (len .Values.external.hosts) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- include "a2a-mesh.labels" $ | nindent 4 }}
  annotations: {{- toYaml $.Values.external.annotations | nindent 4 }}
spec:
  type: LoadBalancer
  # Hole punching needs a relay that sees each edge node's own address.
  externalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}
  ports:
    - { name: mesh-tcp, port: 18803, protocol: TCP }
    - { name: mesh-quic, port: 18803, protocol: UDP }
{{- end }}
{{- else if .Values.external.hosts }}
---
# The address that outlasts the pods. An invited node joins through whichever answers.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-mesh
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.external.annotations | nindent 4 }}
spec:
  type: LoadBalancer
  # Hole punching needs a relay that sees each edge node's own address.
  externalTrafficPolicy: Local
  # Pods go on relaying while the database is down.
  publishNotReadyAddresses: true
  selector: {{- include "a2a-mesh.selector" . | nindent 4 }}
  ports:
    - { name: mesh-tcp, port: 18803, protocol: TCP }
    - { name: mesh-quic, port: 18803, protocol: UDP }
{{- end }}
