title: A vendor fails just after a harmless release of its caller, and only a log says so
steps:
  - {do: deploy, service: fraud-check, author: risk-3}
  - {at: 0.5s, do: fail-vendor}
expected:
  suspect: api.creditbureau.example
  mechanism: external
