# What the bot reads, for one that the Helm chart did not install. In every namespace:
#   kubectl apply -f reader.yaml
# For some namespaces only, list them in each source's `namespaces`, and replace the binding with
# one in each:
#   kubectl -n NAMESPACE create rolebinding firstcause-reader \
#     --clusterrole=firstcause-reader --serviceaccount=firstcause:firstcause
# Nothing here reads a Secret or changes anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: firstcause-reader
rules:
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # The rest is optional. Without it, the calls named in ConfigMaps, the owners named on
  # Namespaces, and Argo Rollouts are missed.
  - apiGroups: [""]
    resources: [configmaps, namespaces]
    verbs: [list]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [list]
  # Without these, the routes from outside are missed.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [list]
  # Without these, a card cannot say why pods fail, or quote their logs.
  - apiGroups: [""]
    resources: [pods, endpoints, events, persistentvolumeclaims, resourcequotas, nodes]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: firstcause-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: firstcause-reader
subjects:
  - kind: ServiceAccount
    name: firstcause
    namespace: firstcause  # Where the bot runs.
