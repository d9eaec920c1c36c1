"""Seeded damage to good inputs: to their bytes, their words, and the values in them."""

import json
import os
import re
import signal
from contextlib import contextmanager, suppress

import yaml

ROUNDS = int(os.environ.get("DRILL_ROUNDS", "1"))
"""Raise it to search further: each round has another seed."""

WORDS = (
    *("", " ", "0", "-1", "1e999", "nan", ".inf", "9" * 30, "9" * 5000, "²", "٣", "true", "null"),
    *("0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "99991231T235959Z", "2026-02-30"),
    *("99999999999d", "0s", "25:61", "\0", "\ud800", "\u202e", "İß", "\n", "a" * 3000, " " * 3000),
    *("[", "{", "{x}", "{0}", "${", "${A:?}", "*", "*a", "&a", "!!set", "<<", "'", '"', "\\", "%"),
    *(
        "/",
        ".",
        "..",
        "~nobody-here",
        "http://[",
        "x://:y",
        "a:99999",
        "@",
        "=",
        ":",
        "#",
        "(" * 500,
    ),
)
VALUES = (None, True, 0, -1, 1.5, 1e308, 10**30, [], {}, [None], [[]], [{}], {"": None}, ["a", 1])


class Hang(BaseException):
    """Not an Exception, so that no parser can catch it."""


@contextmanager
def no_hang(seconds=10):
    """It counts processor time, so a busy machine does not trip it."""

    def stop(*_):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def damaged(good, chance):
    way = chance.choices((_in_bytes, _in_words, _in_values), (1, 2, 5))[0]
    return way(good, chance)


def reworded(text, chance, words=WORDS):
    parts = re.split(r"(\w+)", text)
    for _ in range(chance.randint(1, 2)):
        parts[chance.randrange(len(parts))] = chance.choice(chance.choice((words, words, parts)))
    return "".join(parts)


def _in_bytes(good, chance):
    start = chance.randrange(len(good))
    end = start + chance.choice((1, 8, 200, len(good)))
    return (
        good[:start] + chance.choice((b"", chance.randbytes(2), good[start:end] * 3)) + good[end:]
    )


def _in_words(good, chance):
    return reworded(good.decode(errors="replace"), chance).encode(errors="surrogatepass")


def _in_values(good, chance):
    """Still well formed, so it gets past the syntax to the code that reads it."""
    with suppress(ValueError):
        return json.dumps(_with_one_replaced([json.loads(good)], chance)[0]).encode()
    with suppress(yaml.YAMLError, ValueError):
        documents = list(yaml.load_all(good, yaml.CSafeLoader))
        if documents and isinstance(documents[0], dict):
            return yaml.dump_all(
                _with_one_replaced(documents, chance), Dumper=yaml.CSafeDumper
            ).encode()
    return _in_words(good, chance)


def _with_one_replaced(documents, chance):
    places = list(_places(documents))
    holder, key = chance.choice(places)
    other, other_key = chance.choice(places)
    if isinstance(holder, dict) and chance.random() < 0.1:
        del holder[key]
    else:
        elsewhere = json.loads(json.dumps(other[other_key], default=str))
        holder[key] = chance.choice(chance.choice((VALUES, WORDS, [elsewhere])))
    return documents


def _places(holder):
    # Only the start of a long list, or its items would draw all the damage.
    for key in list(holder) if isinstance(holder, dict) else range(min(len(holder), 4)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
