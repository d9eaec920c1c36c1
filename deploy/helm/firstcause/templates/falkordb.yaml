{{- if .Values.falkordb.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: falkordb, namespace: {{ .Release.Namespace }}}
spec:
  serviceName: falkordb
  selector:
    matchLabels: {app: falkordb}
  template:
    metadata:
      labels: {app: falkordb}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: falkordb
          image: {{ quote .Values.falkordb.image }}
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.existingSecret }}, key: FALKORDB_PASSWORD}
            - name: REDIS_ARGS
              value: >-
                --appendonly yes --appendfsync always --requirepass $(PASSWORD)
                --auto-aof-rewrite-min-size 1mb --auto-aof-rewrite-percentage 10
            - {name: FALKORDB_ARGS, value: EFFECTS_THRESHOLD 0}
          ports:
            - {name: graph, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: graph}
          volumeMounts:
            - {name: graph, mountPath: /var/lib/falkordb/data}
  volumeClaimTemplates:
    {{- include "firstcause.claim" (list "graph" .Values.falkordb) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {name: falkordb, namespace: {{ .Release.Namespace }}}
spec:
  clusterIP: None
  selector: {app: falkordb}
  ports:
    - {name: graph, port: 6379}
---
# Access to the store is full authority, so only the bot may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: falkordb, namespace: {{ .Release.Namespace }}}
spec:
  podSelector:
    matchLabels: {app: falkordb}
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "firstcause.selector" . | nindent 14 }}
{{- end }}
