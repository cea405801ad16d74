{{/* The pod of the StatefulSet or of the Deployment. */}}
{{- define "a2a-mesh.pod" -}}
{{- $name := include "a2a-mesh.name" . }}
{{- $shared := include "a2a-mesh.shared" . }}
{{- $database := .Values.database | default dict }}
{{- $leaveSeconds := hasKey .Values "leaveSeconds" | ternary .Values.leaveSeconds 5 | int -}}
metadata:
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
  annotations:
    checksum/config: {{ list (include "a2a-mesh.config" (list . 0)) .Values.external.hosts | toJson | sha256sum | quote }}
    {{- if or $database.url $database.ca }}
    checksum/database: {{ list $database.url $database.ca | toJson | sha256sum | quote }}
    {{- end }}
    {{- with .Values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- /* The preStop, node.shutdown_delay, node.shutdown_timeout, and time to close the store. */}}
  terminationGracePeriodSeconds: {{ add $leaveSeconds 3 .Values.drainSeconds 15 }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 4 }}
  nodeSelector: {{- toYaml .Values.nodeSelector | nindent 4 }}
  tolerations: {{- toYaml .Values.tolerations | nindent 4 }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "a2a-mesh.selector" . | nindent 10 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    # Otherwise each start would open the node's key to the group.
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: node
      image: {{ required "set image to one built from deploy/Dockerfile" .Values.image | quote }}
      args: [run]
      env:
        - name: POD_NAME
          valueFrom: { fieldRef: { fieldPath: metadata.name } }
        - name: A2A_MESH_CONFIG
          value: /etc/a2a-mesh/config/{{ $shared | empty | ternary "$(POD_NAME)" "a2a-mesh" }}.toml
        {{- with .Values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      ports:
        - { name: a2a, containerPort: 18800 }
        - { name: admin, containerPort: 18802 }
        - { name: mesh-tcp, containerPort: 18803, protocol: TCP }
        - { name: mesh-quic, containerPort: 18803, protocol: UDP }
      {{- if $leaveSeconds }}
      # The node closes its port soon after it is told to stop, so the Service must drop it first.
      # By the image's own sleep, since the kubelet has one only from Kubernetes 1.30.
      lifecycle:
        preStop:
          exec: { command: [sleep, {{ quote $leaveSeconds }}] }
      {{- end }}
      # Opening a large store may take minutes.
      startupProbe:
        httpGet: { path: /healthz, port: admin }
        periodSeconds: 2
        failureThreshold: 150
      readinessProbe:
        httpGet: { path: /readyz, port: admin }
        periodSeconds: 2
        timeoutSeconds: 2
      # Not /readyz: a restart while the store is failing would lose the results that wait for it.
      livenessProbe:
        httpGet: { path: /healthz, port: admin }
        timeoutSeconds: 5
        failureThreshold: 6
      resources: {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: data, mountPath: /var/lib/a2a-mesh }
        - { name: config, mountPath: /etc/a2a-mesh/config, readOnly: true }
        - { name: secrets, mountPath: /etc/a2a-mesh/secrets, readOnly: true }
        - { name: tmp, mountPath: /tmp }
        {{- if $shared }}
        - { name: database, mountPath: /etc/a2a-mesh/database, readOnly: true }
        {{- end }}
  volumes:
    - name: config
      configMap: { name: {{ $name }} }
    - name: secrets
      secret: { secretName: {{ include "a2a-mesh.secret" . }}, defaultMode: 0440 }
    - name: tmp
      emptyDir: {}
    {{- if $shared }}
    - name: data
      emptyDir: {}
    - name: database
      projected:
        defaultMode: 0440
        sources:
          - secret:
              name: {{ $database.urlSecret | default (printf "%s-database" $name) | quote }}
              items: [{ key: {{ $database.urlKey | default "url" | quote }}, path: url }]
          {{- if or $database.ca $database.caSecret }}
          - secret:
              name: {{ $database.caSecret | default (printf "%s-database" $name) | quote }}
              items: [{ key: {{ $database.caKey | default "ca.crt" | quote }}, path: ca.crt }]
          {{- end }}
    {{- end }}
{{- end }}
