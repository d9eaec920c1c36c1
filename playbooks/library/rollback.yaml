name: rollback
summary: roll {target} back to {to}
target: service
when:
  change: deploy
parameters:
  to: {type: version}
steps:
  - verb: rollback
    with: {to: "{to}"}
verify: {settle: 60s, within: 5m}
manual:
  - Deploy {to} of {target} with your usual pipeline.
  - Watch the alerts clear.
