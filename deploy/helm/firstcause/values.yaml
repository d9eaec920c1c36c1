# `firstcause init --cluster` writes the values for your cluster, and prints the commands.

image:
  # No image is published: build the Dockerfile, and push it where your cluster can pull it.
  repository: firstcause
  tag: "" # By default, the chart's appVersion.
  pullSecrets: []

# A Secret that you create. Each key becomes a variable: FIRSTCAUSE_READ_TOKEN,
# FIRSTCAUSE_WEBHOOKS__TOKEN, the chat tokens and, with falkordb.enabled, FALKORDB_PASSWORD.
existingSecret: firstcause

# What goes in firstcause.yaml. With no `sources`, it reads this cluster and the catalogue.
settings: {}
# The text of catalogue.yaml: --set-file catalogue=catalogue.yaml
catalogue: ""
# A ConfigMap of your own, in place of those two, with firstcause.yaml and the files that it names.
existingConfigMap: ""

# The bot only reads, and never a Secret, unless you list namespaces under `fixes`.
rbac:
  create: true
  # Read only these namespaces. Nodes, and owners named on Namespaces, are then not seen.
  namespaces: []
  configMaps: true # For the dependencies that they name.
  podLogs: true # For the new errors in a suspect's logs.

fixes:
  # Where it may roll back, restart and scale. Whoever may patch a workload can run any image in
  # its place. Also turn fixes on in `settings.actions`.
  namespaces: []
  # Narrows that to the Deployments and StatefulSets with these names.
  workloads: []

# The embedded store, and its hourly snapshots.
persistence:
  size: 5Gi
  storageClass: ""

# Keeps each day's last snapshot on a second volume. Give it a class that outlives the first.
backups:
  enabled: true
  days: 14
  size: 5Gi
  storageClass: ""

# More than one needs a shared store: falkordb.enabled, or else externalStore.
replicas: 1
# Whether the Secret has FIRSTCAUSE_GRAPH_URL, for a FalkorDB that you run yourself.
externalStore: false
falkordb:
  enabled: false
  image: falkordb/falkordb-server:v4.22.1
  size: 5Gi
  storageClass: ""

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
