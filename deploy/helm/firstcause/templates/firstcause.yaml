{{- if and (gt (int .Values.replicas) 1) (not .Values.falkordb.enabled) (not .Values.externalStore) }}
{{- fail "replicas: each would have a store of its own, and post every card again. Set falkordb.enabled or externalStore" }}
{{- end }}
{{- if lt (int .Values.backups.days) 1 }}
{{- fail "backups.days: keep at least 1, or set backups.enabled to false" }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet # For a volume each: whichever replica leads writes snapshots and the archive.
metadata:
  {{- include "firstcause.metadata" . | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "firstcause.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "firstcause.selector" . | nindent 8 }}
      annotations:
        # New settings need a restart. A new catalogue does not.
        checksum/settings: {{ list .Values.settings .Values.rbac | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false # They would arrive as FIRSTCAUSE_* variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "firstcause.selector" . | nindent 14 }}
      containers:
        - name: firstcause
          image: {{ include "firstcause.image" . }}
          envFrom:
            - secretRef: {name: {{ quote .Values.existingSecret }}}
          {{- if .Values.falkordb.enabled }}
          env:
            - {name: FIRSTCAUSE_GRAPH_URL, value: "redis://:$(FALKORDB_PASSWORD)@falkordb:6379"}
          {{- else if .Values.externalStore }}
          env:
            - name: FIRSTCAUSE_GRAPH_URL # Named, so that the pod does not start without it.
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.existingSecret }}, key: FIRSTCAUSE_GRAPH_URL}
          {{- end }}
          ports:
            - {name: http, containerPort: 8400}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: webhooks must still be taken while chat is down. Alarm on that instead.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "firstcause.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/firstcause}
            - {name: files, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
        {{- if .Values.backups.enabled }}
        - name: backups
          image: {{ include "firstcause.image" . }}
          command: [sh, -c]
          args:
            - |
              trap exit TERM
              while true; do
                sh -ec "$0" copy /data/snapshots /backups {{ int .Values.backups.days }}
                sleep 900 & wait
              done
            - {{ .Files.Get "copy-backups.sh" | toJson }}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            {{- include "firstcause.confined" . | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /data, readOnly: true}
            - {name: backups, mountPath: /backups}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Values.existingConfigMap | default .Release.Name | quote }}}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    {{- include "firstcause.claim" (list "files" .Values.persistence) | nindent 4 }}
    {{- if .Values.backups.enabled }}
    {{- include "firstcause.claim" (list "backups" .Values.backups) | nindent 4 }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "firstcause.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "firstcause.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8400, targetPort: http}
