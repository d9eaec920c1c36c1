import pytest

from integrations.kubernetes import client, objects
from integrations.kubernetes.client import KubernetesClient


class Paged(KubernetesClient):
    """Answers lists by pages, as the API server does."""

    def __init__(self, **held):
        self.held = held

    async def _ask(self, method, path, query):
        items = self.held.get(path.rpartition("/")[2], [])
        if selector := query.get("fieldSelector"):
            field, value = selector.split("=")
            items = [item for item in items if item[field] == value]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        more = {"continue": str(end)} if end < len(items) else {}
        return {"items": items[start:end], "metadata": more}


@pytest.mark.parametrize(
    ("normal", "warnings", "given", "which"),
    [(3, 3, 6, ""), (20, 3, 3, "only the warnings"), (0, 20, 10, "only some of the warnings")],
)
async def test_a_busy_namespace_still_gives_its_warnings(
    monkeypatch, normal, warnings, given, which
):
    monkeypatch.setattr(client, "PAGE", 5)
    monkeypatch.setattr(objects, "MOST_LISTED", 10)
    events = [{"type": "Normal"}] * normal + [{"type": "Warning"}] * warnings

    found, gaps = await objects.read_objects(Paged(events=events), ["shop"])

    assert [one["kind"] for one in found] == ["Event"] * given
    assert sum(one["type"] == "Warning" for one in found) == min(warnings, 10)
    assert gaps == (f"read {which} in shop: there are over 10 Events",) * bool(which)


async def test_half_of_another_kind_is_never_given(monkeypatch):
    monkeypatch.setattr(client, "PAGE", 5)
    monkeypatch.setattr(objects, "MOST_LISTED", 10)
    found, [gap] = await objects.read_objects(Paged(services=[{}] * 11), ["shop"])
    assert not found and gap.startswith("could not read services in shop")
