"""Where a cluster is and how to sign in to it, from a kubeconfig or a pod's service account."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from graph.records.base import BadInput, Record
from graph.records.text import listed, shorten
from graph.records.time import Duration
from integrations.files import parse_yaml, read_text, validate


class ClusterOptions(Record):
    """With none set: `KUBECONFIG`, else the pod's service account, else `~/.kube/config`."""

    kubeconfig: Path | None = None
    context: str | None = None
    service_account: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    timeout: Duration = Field(
        default=timedelta(seconds=10), gt=timedelta(0), le=timedelta(minutes=2)
    )

    def relative_to(self, folder: Path) -> Self:
        """With its paths counted from the settings file's folder."""
        paths = {"kubeconfig": self.kubeconfig, "service_account": self.service_account}
        whole = {key: folder / path.expanduser() for key, path in paths.items() if path}
        return self.model_copy(update=whole)


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: name.replace("_", "-"), populate_by_name=True
    )


class Server(_Section):
    server: str = Field(pattern=r"^https?://[^\s@]+$")
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = Field(default=None, repr=False)


class _Variable(_Section):
    name: str
    value: str = Field(repr=False)


class Plugin(_Section):
    api_version: Literal[
        "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
    ] = Field(alias="apiVersion")
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    wants_cluster: bool = Field(default=False, alias="provideClusterInfo")


class User(_Section):
    token: str | None = Field(default=None, repr=False)
    token_file: str | None = Field(default=None, alias="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = Field(default=None, repr=False)
    plugin: Plugin | None = Field(default=None, alias="exec")


class _Context(_Section):
    cluster: str
    user: str | None = None
    namespace: str | None = None


class _Entry(_Section):
    name: str
    context: object = None
    cluster: object = None
    user: object = None


class _File(_Section):
    current_context: str | None = None
    contexts: tuple[_Entry, ...] | None = None
    clusters: tuple[_Entry, ...] | None = None
    users: tuple[_Entry, ...] | None = None


@dataclass(frozen=True)
class Access:
    """Every path in it is absolute."""

    server: Server
    user: User
    namespace: str


def find_access(options: ClusterOptions, environ: Mapping[str, str], where: str) -> Access:
    """Raises BadInput."""
    named = [Path(part) for part in environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    if options.kubeconfig:
        paths = [options.kubeconfig.expanduser()]
    elif named:
        paths = [path for path in named if path.exists()] or named
    elif environ.get("KUBERNETES_SERVICE_HOST") and not options.context:
        return _in_a_pod(options.service_account, environ)
    elif "HOME" in environ and (usual := Path(environ["HOME"], ".kube", "config")).exists():
        paths = [usual]
    else:
        raise BadInput(
            f"{where}: found no cluster: set `kubeconfig`, or run in a pod with a service account"
        )
    return _from_files(paths, options.context)


def _in_a_pod(folder: Path, environ: Mapping[str, str]) -> Access:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Access(
        Server(server=address, certificate_authority=str(folder / "ca.crt")),
        User.model_validate({"tokenFile": str(folder / "token")}),
        read_text(folder / "namespace").strip(),
    )


def _from_files(paths: Sequence[Path], context_name: str | None) -> Access:
    files = {p: validate(_File, parse_yaml(read_text(p), str(p)) or {}, str(p)) for p in paths}

    def find[M: BaseModel](model: type[M], kind: str, name: str) -> M:
        """As for kubectl, the first file to define a name wins."""
        entries = [(p, entry) for p, f in files.items() for entry in getattr(f, f"{kind}s") or ()]
        for path, entry in entries:
            if entry.name == name:
                where = f"{path}: {kind} {shorten(name, 60)}"
                return validate(model, _anchored(getattr(entry, kind) or {}, path, where), where)
        known = listed([entry.name for _, entry in entries]) or "none"
        raise BadInput(f"{paths[0]}: there is no {kind} {shorten(name, 60)!r}: it has {known}")

    name = context_name or next(filter(None, (f.current_context for f in files.values())), None)
    if not name:
        raise BadInput(f"{paths[0]}: has no current-context: set `context` in the settings")
    context = find(_Context, "context", name)
    user = find(User, "user", context.user) if context.user else User()
    return Access(find(Server, "cluster", context.cluster), user, context.namespace or "default")


def _anchored(section: object, file: Path, where: str) -> object:
    """Paths in a kubeconfig are relative to it."""
    if not isinstance(section, dict):
        return section
    # Ignoring `as` would act with more rights than the file means to give.
    for key in ("auth-provider", "username", "as", "as-groups"):
        if section.get(key):
            raise BadInput(f"{where}: `{key}` is not supported: use a token, certificate or exec")
    folder, anchored = file.absolute().parent, dict(section)
    for key in ("certificate-authority", "client-certificate", "client-key", "tokenFile"):
        if isinstance(section.get(key), str) and section[key]:
            anchored[key] = str(folder / section[key])
    plugin = section.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        anchored["exec"] = plugin | {"command": str(folder / str(plugin["command"]))}
    return anchored
