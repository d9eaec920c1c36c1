from datetime import UTC, datetime

import pytest

from graph.records.services import Target
from graph.records.signals import Change


@pytest.mark.parametrize(
    ("tag", "said"),
    [("2", "version 2"), ("1.27", "version 1.27"), ("v2", "v2"), ("1.4.2", "1.4.2")],
)
def test_a_tag_that_is_a_number_does_not_read_as_a_count(tag, said):
    target, at = Target(kind="service", name="api"), datetime(2026, 1, 5, tzinfo=UTC)
    assert str(Change(id="1", kind="deploy", target=target, at=at, after=tag)) == f"{said} deployed"
