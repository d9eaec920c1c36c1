from datetime import timedelta

import pytest

from graph.queries.adhoc import query
from graph.records.base import BadInput


async def ask(store, cypher, seconds=5):
    return await query(store, cypher, timeout=timedelta(seconds=seconds), most=2)


@pytest.mark.parametrize("ending", ["", ";", " LIMIT 50", " // a comment"])
async def test_rows_are_capped(store, ending):
    table = await ask(store, f"UNWIND range(1, 100) AS n RETURN n{ending}")
    assert (table.columns, table.rows, table.cut) == (("n",), ((1,), (2,)), True)


async def test_paths_become_plain_values(store):
    await store.write("CREATE (:A {x: 1})-[:TO]->(:B)")
    [[path]] = (await ask(store, "MATCH p = (:A)-->() RETURN p")).rows
    assert path["nodes"][0] == {"labels": ["A"], "properties": {"x": 1}}
    assert path["edges"] == [{"type": "TO", "properties": {}}]


@pytest.mark.parametrize(
    ("cypher", "said"),
    [
        ("MATCH (n) DELETE n", "only reading"),
        ("CREATE (n) RETURN n", "only reading"),
        ("MATCH (", "Invalid input"),
        ("", "refused"),
        ("UNWIND range(1, 9999) AS a UNWIND range(1, 9999) AS b RETURN sum(a * b)", "took over"),
    ],
)
async def test_what_writes_is_wrong_or_is_slow_is_refused(store, cypher, said):
    with pytest.raises(BadInput, match=said):
        await ask(store, cypher, seconds=0.2)
    assert await store.read("MATCH (n) RETURN count(n)") == [[1]]
