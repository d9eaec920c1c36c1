"""An incident's replay as one HTML file, which needs no server."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from graph.records.base import Record

_STATIC = Path(__file__).parent / "static"
_SLOT = "<!--story-->"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


def replay_page(story: Record) -> str:
    # With no `<` in it, no text can end the element that holds it.
    data = story.model_dump_json().replace("<", "\\u003c")
    return blank_replay().replace(_SLOT, data, 1)


def blank_replay() -> str:
    """Return the page with a slot for its story. The console's Export button fills it too."""
    style = _read("console.css")
    layout = f"/* {_read('vendor/dagre.LICENSE.txt')} */\n{_read('vendor/dagre.min.js')}"
    script = _joined("exported.js", set())
    policy = (
        f"default-src 'none'; script-src {_hash(layout)} {_hash(script)}; "
        f"style-src {_hash(style)}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>Firstcause replay</title>
<style>{style}</style>
<main><noscript>This replay needs JavaScript.</noscript></main>
<script type="application/json" id="story">{_SLOT}</script>
<script>{layout}</script>
<script type="module">{script}</script>
</html>
"""


def _joined(name: str, seen: set[str]) -> str:
    """Return a module with its imports inlined, so that they all share one scope."""
    if name in seen:
        return ""
    seen.add(name)
    return _IMPORT.sub(lambda found: _joined(found[1], seen), _read(name))


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
