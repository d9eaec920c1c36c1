import pytest

from bot.assistant.answers import Question
from bot.assistant.plain.responder import answer_plainly
from bot.tools.whatif import simulate
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.services import Dependency, Service

LINKS = [
    Dependency(caller="web", callee="cart"),
    Dependency(caller="cart", callee="tips", optional=True),
    Dependency(caller="cart", callee="db", kind="reads_writes"),
    Dependency(caller="cart", callee="bus", kind="publishes"),
    Dependency(caller="mail", callee="bus", kind="consumes"),
    Dependency(caller="web", callee="otel", kind="telemetry"),
]
NAMES = {name for link in LINKS for name in (link.caller, link.callee)}
GRAPH = Catalogue({name: Service(name=name) for name in NAMES}, LINKS)


@pytest.mark.parametrize(
    ("lost", "breaks", "degraded", "spared"),
    [
        (["db"], "db cart web", "mail", ""),
        (["tips"], "tips", "cart", "web"),
        (["bus"], "bus cart web", "mail", ""),
        (["mail"], "mail", "bus", "cart web"),
        (["otel"], "otel", "", ""),
        (["cart", "db"], "cart web", "mail", "db"),
        (["db", "cart"], "cart web", "mail", "db"),
        (["cart", "tips"], "", "cart", "tips web"),
        (["mail", "bus"], "", "mail bus", "cart web"),
    ],
)
def test_a_failure_stops_at_optional_links_and_queues(lost, breaks, degraded, spared):
    effects = simulate(GRAPH, *lost).effects
    assert [
        " ".join(effect.service for effect in effects if effect.fate == fate)
        for fate in ("breaks", "degraded", "spared")
    ] == [breaks, degraded, spared]


async def test_it_names_the_teams_and_survives_a_cycle(call):
    found = await call("what_if", service="fraud", isolate=True)
    assert [(one.team, one.services) for one in found.warn] == [
        ("risk", ("fraud-check",)),
        ("platform", ("pay",)),
        ("shop", ("app", "web")),
    ]
    assert "models: only loses its traffic" in found.summary
    assert (
        "No known owner to warn: ping and pong" in (await call("what_if", service="ping")).summary
    )
    with pytest.raises(BadInput, match="No link joins web and models"):
        await call("what_if", service="web", dependency="models")


@pytest.mark.parametrize(
    ("question", "supposing"),
    [
        ("what if we lose fraud?", "fraud-check is lost"),
        ("What if pay goes down", "pay is lost"),
        ("what happens if pay can't reach fraud-check?", "pay cannot reach fraud-check"),
        ("what if we isolate models", "models is cut off from everything"),
    ],
)
async def test_it_is_asked_in_plain_words(bot, question, supposing):
    answer = await answer_plainly(bot, Question(text=question))
    assert answer.text.startswith(f"Simulation: what if {supposing}?")


async def test_a_report_of_trouble_is_offered_an_incident(bot):
    answer = await answer_plainly(bot, Question(text="A customer got a wrong total from web"))
    assert "/incident open web" in answer.text


@pytest.mark.parametrize("stage", [SlackStage, DiscordStage])
async def test_the_command_is_labelled_and_changes_nothing(world, stage):
    await world.open(stage())
    await world.flag_incident()
    before = await world.state(), await world.events(), await world.bot.catalogue()

    cut = await world.chat.command("risk-1", "whatif checkout -> payment")
    isolated = await world.chat.command("risk-1", "whatif isolate orders")
    typo = await world.chat.command("risk-1", "whatif paymnet")
    await world.settle()

    assert "Simulation: what if checkout cannot reach payment?" in cut.text
    assert "frontend (user-facing): needs checkout" in cut.text
    assert "notify: gets no messages from orders" in isolated.text
    assert "Did you mean payment?" in typo.text
    assert (await world.state(), await world.events(), await world.bot.catalogue()) == before
