"""Runs `helm` and `kustomize` with no cluster, no plugins, no secrets and a time limit."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from graph.records.base import BadInput
from graph.text import one_line
from integrations.importers.trees import Tree, tree_at
from integrations.parsing import MAX_FILE_BYTES, parse_yaml_documents, read_text

TIMEOUT_SECONDS = 60

_INSTALL = {
    "helm": "https://helm.sh/docs/intro/install/",
    "kustomize": "https://kubectl.docs.kubernetes.io/installation/kustomize/",
}
# Version managers put a script on PATH that needs these to find the program.
_PASSED_ON = re.compile(r"PATH|HOME|(?:ASDF|MISE|AQUA)_(?:\w+_)?(?:DIR|VERSION)")
_NOT_READ = re.compile(r"""(?m)^kind: ["']?(?:Secret|CustomResourceDefinition)\b""")


class NotRendered(Exception):
    """A chart or overlay could not be rendered. The message says why, and what mends it."""


def find_program(*names: str) -> str:
    """Return the path of the first of these that is installed. Raises NotRendered."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise NotRendered(
        f"{' or '.join(names)} is not on PATH; install it with `brew install {names[0]}`, "
        f"or as {_INSTALL[names[0]]} says"
    )


def run_program(command: Sequence[str], scratch: Path) -> str:
    """Return what a program prints. Raises NotRendered."""
    name, home = Path(command[0]).name, str(scratch / "home")
    environment = {key: value for key, value in os.environ.items() if _PASSED_ON.fullmatch(key)}
    environment |= {f"HELM_{part}_HOME": home for part in ("CACHE", "CONFIG", "DATA")}
    environment |= {"KUBECONFIG": os.devnull, "GIT_ALLOW_PROTOCOL": "none"}
    try:
        done = subprocess.run(
            command,
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise NotRendered(f"{name} did not finish in {TIMEOUT_SECONDS} seconds") from None
    except (OSError, ValueError) as error:
        raise NotRendered(f"{name} could not be started: {error}") from None
    if done.returncode:
        said = re.split(r"(?im)^error: ", done.stderr, maxsplit=1)[-1].split("\n\nUse --debug")[0]
        said = said.replace(f"{scratch}/tree", "").replace(f"{scratch}/", "")
        # Kustomize names every folder on the way to the cause.
        said = said.rpartition("': ")[2] if "accumulat" in said else said
        raise NotRendered(f"{name} says: {one_line(said, 300)}")
    if len(done.stdout) > MAX_FILE_BYTES:
        raise NotRendered(f"{name} printed more than 50 MB")
    return done.stdout


def printed_objects(output: str) -> list[tuple[str, Tree]]:
    """Return each object that was printed, with its text. Secrets are not even parsed."""
    texts = (text for text in re.split(r"(?m)^---[ \t]*$", output) if not _NOT_READ.search(text))
    try:
        return [(text, tree) for text in texts for tree in parse_trees(text, "its output")]
    except BadInput as error:
        raise NotRendered(str(error)) from None


def parse_trees(text: str, where: str) -> list[Tree]:
    """Parse YAML as Helm does, where a key may be repeated. Raises BadInput."""
    return [one for one in parse_yaml_documents(text, where, repeats=True) if isinstance(one, dict)]


def read_trees(file: Path) -> list[Tree]:
    """Return the documents in a file. Raises NotRendered."""
    try:
        return parse_trees(read_text(file), str(file))
    except BadInput as error:
        raise NotRendered(str(error)) from None


def read_tree(file: Path) -> Tree:
    """Return a file's first document, or nothing if there is no such file. Raises NotRendered."""
    return next(iter(read_trees(file)), {}) if os.path.isfile(file) else {}  # noqa: PTH113


def installed(tree: Tree, namespace: str, annotations: dict[str, str]) -> Tree:
    """Return an object with these annotations, and in this namespace unless it states its own."""
    metadata = dict(tree_at(tree, "metadata"))
    metadata["annotations"] = tree_at(metadata, "annotations") | annotations
    if namespace and not metadata.get("namespace") and tree.get("kind") != "Namespace":
        metadata["namespace"] = namespace
    return tree | {"metadata": metadata}
