"""Bodies from reported faults, sent as they were, with the bot's clock set to their day."""

import json
from datetime import UTC, datetime

import pytest

from bot.catalogue.imports import import_paths
from bot.settings import Settings
from graph.queries.catalogue import CatalogueCache
from tests.bot.incidents.test_senders import Intake

NOW = datetime(2026, 1, 5, 9, 3, tzinfo=UTC)
FIRING, RESOLVED = ("checkout", "firing"), ("checkout", "resolved")


@pytest.mark.parametrize(
    ("report", "bodies", "held", "said"),
    [
        (
            "cloudwatch-fires-again",
            "alarm insufficient-data alarm-again",
            [[FIRING], [RESOLVED]],
            "its data stopped",
        ),
        (
            "future-resolve-deafens",
            "firing resolved firing",
            [[("orders", "resolved"), ("orders", "firing")]],
            "Joined by 1 alert",
        ),
        ("grafana-error-under-rule-name", "query-failed real", [[FIRING]], "Opened by 1 alert"),
        ("grafana-missing-series", "firing vanished", [[RESOLVED]], "its data stopped"),
        ("grafana-missing-series", "firing recovered", [[RESOLVED]], "Every alert has resolved"),
        ("silenced-alert-hides-next-outage", "last-week today", [[FIRING], [RESOLVED]], "Stale"),
        ("truncated-group-never-resolves", "first second resolved", [[RESOLVED] * 2], "Stale"),
        ("volume-alert-no-service", "alert", [[("orders-db", "firing")]], "on orders-db"),
    ],
)
async def test_reported_alerts_end_as_they_should(
    store, tmp_path, shared, report, bodies, held, said
):
    folder = shared / "samples/reports" / report
    await import_paths(store, list(folder.glob("*.yaml")), NOW)
    intake = Intake(store=store, settings=Settings(data=tmp_path), now=NOW)
    intake.catalogue = CatalogueCache(store)
    for name in bodies.split():
        await intake.send(json.loads((folder / f"{name}.json").read_text()))
        states = await intake.open()
    assert [[(a.service, a.status) for a in state.alerts] for state in states] == held
    assert said in await intake.said()
