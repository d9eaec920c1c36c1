{{- if not .Values.existingConfigMap }}
{{- $settings := deepCopy .Values.settings }}
{{- if not $settings.sources }}
{{- $_ := set $settings "sources" (dict
  "cluster" (dict "type" "kubernetes" "namespaces" .Values.rbac.namespaces)
  "rollouts" (dict "type" "rollouts" "namespaces" .Values.rbac.namespaces)
  "catalogue" (dict "type" "files" "paths" (list "catalogue.yaml"))) }}
{{- end }}
{{- if not .Values.rbac.podLogs }}
{{- $_ := set $settings "logs" (set ($settings.logs | default dict) "kubernetes" false) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "firstcause.metadata" . | nindent 2 }}
data:
  firstcause.yaml: |
    {{- toYaml $settings | nindent 4 }}
  catalogue.yaml: {{ .Values.catalogue | default "services:" | toJson }}
{{- end }}
