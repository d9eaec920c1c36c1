name: scale
summary: scale {target} to {replicas} replicas
target: service
parameters:
  replicas: {type: integer, min: 1, max: 100}
steps:
  - verb: scale
    with: {to: "{replicas}"}
verify: {settle: 90s, within: 5m}
manual:
  - Set {target} to {replicas} replicas.
