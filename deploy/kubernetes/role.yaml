# What the `kubernetes` executor needs in each namespace that it may change:
#   kubectl apply -n NAMESPACE -f role.yaml
# Whoever may patch a workload can run any image in its place, so narrow the first rule with
# `resourceNames` where you can. Nothing here reads a Secret or deletes anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: firstcause-fixes
rules:
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, patch]
  # The revisions to go back to.
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [list]
  # To refuse a change of scale that an autoscaler would revert.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  # Only for the `rollouts` source.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: firstcause-fixes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: firstcause-fixes
subjects:
  - kind: ServiceAccount
    name: firstcause
    namespace: firstcause  # Where the bot runs.
