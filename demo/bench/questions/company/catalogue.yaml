people:
  - {id: web-1, name: Web One, slack: U01WEB1}
  - {id: trips-1, name: Trips One, slack: U01TRIPS1}
  - {id: trips-2, name: Trips Two, slack: U01TRIPS2}
  - {id: money-1, name: Money One, slack: U01MONEY1}
  - {id: money-2, name: Money Two, slack: U01MONEY2}
  - {id: core-1, name: Core One, slack: U01CORE1}
teams:
  - {name: web, members: [web-1], escalates_to: core, oncall: [{person: web-1}]}
  - name: trips
    members: [trips-1, trips-2]
    escalates_to: core
    oncall:
      - rotation: {people: [trips-1, trips-2], start: "2026-01-05 09:00", every: 1w, timezone: UTC}
  - {name: money, members: [money-1, money-2], oncall: [{person: money-1}, {person: money-2}]}
  - {name: core, members: [core-1], oncall: [{person: core-1}]}
services:
  - {name: gateway, team: web, user_facing: true, depends_on: [booking, search, auth]}
  - {name: search, team: trips, depends_on: [seat-map, search-index]}
  - {name: booking, team: trips, depends_on: [seat-map, billing, booking-db, email]}
  - {name: seat-map, team: trips, aliases: [seats], depends_on: [booking-db]}
  - {name: billing, team: money, depends_on: [tax-rates, ledger]}
  - {name: tax-rates, team: money}
  - {name: ledger, team: money, kind: datastore}
  - {name: auth, team: core}
  - {name: email, team: core}
  - {name: booking-db, team: core, kind: datastore}
  - {name: search-index, team: core, kind: datastore}
  - {name: old-reports}
flags:
  - {name: new_tax_engine, team: money, affects: [tax-rates]}
