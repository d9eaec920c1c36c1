"""Reading a question: its topic, its parts and its period. No store is needed."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bot.assistant.plain.parser import find_names, period_in
from bot.assistant.plain.topics import read_topic, split_question
from demo.shop.catalogue import OWNERS, PEOPLE, TEAMS
from graph.records.catalogue import Catalogue
from graph.records.people import Person, Team
from graph.records.services import Flag, Service

SHOP = Catalogue(
    services={name: Service(name=name) for name in OWNERS},
    flags={"fraud_model_v2": Flag(name="fraud_model_v2")},
    teams={name: Team(name=name) for name in TEAMS},
    people={one.id: Person(id=one.id, name=one.name) for one in PEOPLE},
)
LINES = Path(__file__).with_name("topics.txt").read_text().splitlines()
QUESTIONS = dict(line.split(": ", 1) for line in LINES if not line.startswith("#"))
WEDNESDAY = datetime(2026, 1, 14, 15, 30, tzinfo=UTC)
MIDNIGHT, DAY = datetime(2026, 1, 14, tzinfo=UTC), timedelta(days=1)


def topic_of(question):
    [part] = split_question(question)
    readings = [read_topic(find_names(text, SHOP).outline) for text in (part.asks, part.text)]
    reading = readings[0] if readings[0] and readings[0].sure else readings[1] or readings[0]
    return "none" if not reading else "unheld" if reading.unheld else reading.topic


@pytest.mark.parametrize("topic", QUESTIONS)
def test_everyday_wordings_are_read_as_their_topic(topic):
    read = {question: topic_of(question) for question in QUESTIONS[topic].split(" | ")}
    assert {question: found for question, found in read.items() if found != topic} == {}


def test_a_statement_goes_with_the_question_after_it():
    parts = split_question("I restarted cart. did it help, and who is leading?")
    assert [(part.asks, part.text) for part in parts] == [
        ("did it help", "I restarted cart. did it help"),
        ("who is leading?", "who is leading?"),
    ]


@pytest.mark.parametrize(
    ("words", "period"),
    [
        ("deployed yesterday?", (MIDNIGHT - DAY, MIDNIGHT)),
        ("what changed on Monday", (MIDNIGHT - 2 * DAY, MIDNIGHT - DAY)),
        ("since Monday", (MIDNIGHT - 2 * DAY, None)),
        ("on 2026-01-10", (MIDNIGHT - 4 * DAY, MIDNIGHT - 3 * DAY)),
        ("since 14:00", (MIDNIGHT + timedelta(hours=14), None)),
        ("in the last 2 hours", (WEDNESDAY - timedelta(hours=2), None)),
        ("what changed", None),
    ],
)
def test_a_past_day_ends(words, period):
    assert period_in(words, WEDNESDAY) == period
