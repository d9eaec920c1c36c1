"""The first settings and catalogue file for a folder, and the first tokens."""

import json
import os
import secrets
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from bot.settings import Settings
from graph.catalogue.merge import merge_facts
from graph.disk import write_durably
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.facts import Facts
from graph.records.places import is_rehearsal
from graph.text import format_list
from integrations.importers.loader import read_sources

MOST_EXAMPLES = 200
TOKENS = "tokens.env"
SENDING_TOKEN = "webhook-token"


def describe(found: Sequence[Facts], folder: Path) -> list[str]:
    """Return a line for each kind of file that was found."""
    places: defaultdict[str, list[str]] = defaultdict(list)
    for source in (facts.source for facts in found if not facts.is_empty):
        places[source.kind] += [os.path.relpath(place, folder) for place in source.places]
    return [" ".join(f"{kind}: {format_list(names, 3)}".split()) for kind, names in places.items()]


def write_files(
    folder: Path, settings_file: Path, environment: str = ""
) -> tuple[list[str], list[Path]]:
    """Write the first files for a folder. Return what is in it, and the files written.

    Raises BadInput, having written nothing.
    """
    if not folder.is_dir():
        raise BadInput(f"{folder}: no such folder")
    folder, home = folder.resolve(), settings_file.parent.resolve()
    catalogue_file = home / "catalogue.yaml"
    beside = not home.is_relative_to(folder)
    paths = [folder, catalogue_file] if beside and catalogue_file.exists() else [folder]
    reading = read_sources(paths, environment=environment)
    found = reading.facts
    texts = {}
    has_catalogue = any(facts.source.kind == "catalogue" for facts in found)
    if not has_catalogue and not os.path.lexists(catalogue_file):
        texts[catalogue_file] = catalogue_text(merge_facts(found)[0])
        paths += [catalogue_file] if home != folder else []
    lines = [*describe(found, folder), *(" ".join(line.split()) for line in reading.rendered)]
    texts[settings_file] = filled(
        "settings.yaml.in",
        found="\n".join(f"# Found {line}" for line in lines) or "# Nothing was found there yet.",
        paths=quoted([_from(home, path) for path in paths])
        + (f"\n    environment: {quoted(environment)}" if environment else ""),
    )
    if is_rehearsal(environment):  # By default its alerts would be set aside.
        texts[settings_file] += f"\nenvironment: {quoted(environment)}\n"
    create_files(texts)
    lines += [f"a gap in {warning}" for warning in reading.unrendered]
    for facts in (facts for facts in found if facts.is_empty):
        lines += [f"nothing to import: {w}" for w in facts.warnings if w not in reading.unrendered]
    return lines, [settings_file.with_name(path.name) for path in texts]


def write_tokens(settings: Settings) -> Path:
    """Make a token that only reads and one that only sends, unless they are there. Raises BadInput.

    They go in the data folder, which is private, and count once they are in the bot's environment.
    """
    path = settings.own_data / TOKENS
    if not path.exists():
        reading, sending = secrets.token_hex(32), secrets.token_hex(32)
        if settings.data.name == Settings().data.name:  # Any other folder may not be ours alone.
            write_durably(settings.data / ".gitignore", b"*\n")
        write_durably(path.with_name(SENDING_TOKEN), sending.encode())
        lines = f"FIRSTCAUSE_READ_TOKEN={reading}\nFIRSTCAUSE_WEBHOOKS__TOKEN={sending}\n"
        write_durably(path, lines.encode())
    return path


def create_files(texts: dict[Path, str]) -> None:
    """Write all of the files or none, and never over one that is there."""
    made = []
    for path, text in texts.items():
        try:
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
        except OSError as error:
            for ours in made:
                ours.unlink()
            raise BadInput(f"{path}: cannot be written: {error.strerror}") from None


def _from(home: Path, path: Path) -> str:
    relative = os.path.relpath(path, home)
    shorter = min(relative, str(path), key=len)
    return f"./{shorter}" if shorter.startswith("~") else shorter


def catalogue_text(catalogue: Catalogue) -> str:
    def examples(names: Sequence[str]) -> str:
        lines = (f"#   - {{name: {quoted(name)}, team: my-team}}" for name in names)
        return "\n".join(lines)

    services = sorted(catalogue.services)[:MOST_EXAMPLES]
    return filled(
        "catalogue.yaml.in",
        services=examples(services)
        or "#   - {name: checkout, team: my-team, depends_on: [payment]}\n"
        "#   - {name: payment, team: my-team}",
        flags=examples(sorted(catalogue.flags)[:MOST_EXAMPLES] or ["new_checkout"]),
    )


def quoted(value: object) -> str:
    """Quote a value as JSON, which is YAML, so that a name like `no` or `a: b` stays text."""
    return json.dumps(value, ensure_ascii=False)


def filled(name: str, **values: str) -> str:
    return Template(files(__package__).joinpath(name).read_text("utf-8")).substitute(values)
