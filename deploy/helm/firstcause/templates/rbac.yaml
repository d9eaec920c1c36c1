{{- define "firstcause.reads" }}
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions]
  verbs: [list]
- {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
- apiGroups: [""]
  resources: [services, endpoints, pods, events, persistentvolumeclaims, resourcequotas]
  verbs: [list]
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
- {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes], verbs: [list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
{{- if not .Values.rbac.namespaces }}
- {apiGroups: [""], resources: [nodes, namespaces], verbs: [list]}
{{- end }}
{{- if .Values.rbac.configMaps }}
- {apiGroups: [""], resources: [configmaps], verbs: [list]}
{{- end }}
{{- if .Values.rbac.podLogs }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}
{{- end }}

{{- define "firstcause.fixes" }}
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [get, patch]
  {{- with .Values.fixes.workloads }}
  resourceNames: {{ toJson . }}
  {{- end }}
- {apiGroups: [apps], resources: [replicasets, controllerrevisions], verbs: [list]}
# To refuse a fix that an autoscaler, Argo Rollouts or Flagger would undo.
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
- {apiGroups: [flagger.app], resources: [canaries], verbs: [list]}
{{- end }}

{{- define "firstcause.gitops" }}
# To see whether Argo CD or Flux would revert a fix. Their objects are in other namespaces.
- {apiGroups: [argoproj.io], resources: [applications], verbs: [get]}
- {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [get]}
- {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [get]}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "firstcause.metadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
{{- range .Values.rbac.namespaces | default (list "") }}
{{- include "firstcause.grant" (list $ "reader" (include "firstcause.reads" $) .) }}
{{- end }}
{{- range .Values.fixes.namespaces }}
{{- include "firstcause.grant" (list $ "fixes" (include "firstcause.fixes" $) (required "fixes.namespaces has an empty name" .)) }}
{{- end }}
{{- if .Values.fixes.namespaces }}
{{- include "firstcause.grant" (list $ "gitops" (include "firstcause.gitops" $) "") }}
{{- end }}
{{- end }}
