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
  template:
    metadata:
      labels: {{- include "a2a-mesh.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ list (include "a2a-mesh.config" (list . 0)) .Values.external.hosts | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "a2a-mesh.selector" . | nindent 14 }}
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
              value: /etc/a2a-mesh/config/$(POD_NAME).toml
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: a2a, containerPort: 18800 }
            - { name: admin, containerPort: 18802 }
            - { name: mesh-tcp, containerPort: 18803, protocol: TCP }
            - { name: mesh-quic, containerPort: 18803, protocol: UDP }
          # Opening a large store may take minutes.
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/a2a-mesh }
            - { name: config, mountPath: /etc/a2a-mesh/config, readOnly: true }
            - { name: secrets, mountPath: /etc/a2a-mesh/secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
        - name: secrets
          secret: { secretName: {{ include "a2a-mesh.secret" . }}, defaultMode: 0440 }
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.storage.size }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-mesh.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "a2a-mesh.selector" . | nindent 6 }}
