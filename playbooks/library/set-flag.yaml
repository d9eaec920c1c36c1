name: set-flag
summary: set {target} to {to}
summary_if_switch: turn {target} {to}
target: flag
when:
  change: flag
parameters:
  to: {type: flag-value}
steps:
  - verb: set-flag
    with: {to: "{to}"}
verify: {settle: 30s, within: 5m}
manual:
  - Set {target} to {to} in your flag service.
  - Watch the alerts clear.
