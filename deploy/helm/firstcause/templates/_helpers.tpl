{{- define "firstcause.selector" -}}
app.kubernetes.io/name: firstcause
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "firstcause.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "firstcause.selector" . | nindent 2 }}
{{- end }}

{{- define "firstcause.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{- define "firstcause.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a volume's name, and values with `size` and `storageClass`. */}}
{{- define "firstcause.claim" -}}
- metadata: {name: {{ first . }}}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with (last .).storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ quote (last .).size }}}
{{- end }}

{{/* Takes the chart's context, a name, the rules, and a namespace or else "" for the cluster. */}}
{{- define "firstcause.grant" -}}
{{- $release := (index . 0).Release }}
{{- $namespace := index . 3 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s-%s-%s" $release.Namespace $release.Name (index . 1) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ quote . }}{{ end }}}
rules:
  {{- index . 2 | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ quote . }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $release.Name }}, namespace: {{ $release.Namespace }}}
{{- end }}
