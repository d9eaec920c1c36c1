# What has happened at the company, in order. Each entry is a change's or an alert's labels.
now: 2026-06-10T12:00:00Z
events:
  - {ago: 20d, change: {kind: deploy, service: seat-map, version: v7, previous: v6, author: trips-2}}
  - {ago: 19d, alerts: [search, seat-map], name: HighLatency, summary: timeouts on seat lookups}
  - {ago: 18d, resolve: seat-map, note: the cache was cold after a restart}
  - {ago: 3d, change: {kind: deploy, service: auth, version: v2.4, previous: v2.3, author: core-1}}
  - {ago: 5h, change: {kind: deploy, service: email, version: v31, previous: v30, author: core-1}}
  - {ago: 12m, change: {kind: flag, flag: new_tax_engine, from: false, to: true, author: money-2}}
  - {ago: 10m, alerts: [gateway, booking, billing, tax-rates], name: HighErrorRate, summary: errors at 31%}
