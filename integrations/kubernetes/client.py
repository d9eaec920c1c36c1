"""A small client for the Kubernetes API, signed in by a kubeconfig or a service account."""

import asyncio
import base64
import json
import os
import re
import ssl
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote, urlsplit

import httpx
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from graph.records.base import BadInput, Record
from graph.records.time import Clock, Duration
from graph.text import format_list, shorten
from integrations.http import (
    HttpReply,
    JsonObject,
    RequestFailed,
    Unsendable,
    json_in,
    reason_in,
    send_request,
)
from integrations.parsing import parse_yaml, read_text, validate

REREAD = timedelta(minutes=1)
"""Tokens and certificates in files rotate."""
_TOKEN = re.compile(r"[!-~]+")
PAGE = 500
MOST_PAGES = 400


class ClusterOptions(Record):
    """How to reach a cluster. By default: `KUBECONFIG`, the pod's account, or `~/.kube/config`."""

    kubeconfig: Path | None = None
    context: str | None = None
    service_account: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    timeout: Duration = Field(
        default=timedelta(seconds=10), gt=timedelta(0), le=timedelta(minutes=2)
    )

    def relative_to(self, folder: Path) -> Self:
        """Return a copy with its paths counted from the settings file's folder."""
        paths = {"kubeconfig": self.kubeconfig, "service_account": self.service_account}
        whole = {key: folder / path.expanduser() for key, path in paths.items() if path}
        return self.model_copy(update=whole)


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: name.replace("_", "-"), populate_by_name=True
    )


class KubeconfigServer(_Section):
    server: str = Field(pattern=r"^https?://[^\s@]+$")
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = Field(default=None, repr=False)


class _Variable(_Section):
    name: str
    value: str = Field(repr=False)


class ExecPlugin(_Section):
    api_version: Literal[
        "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
    ] = Field(alias="apiVersion")
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    wants_cluster: bool = Field(default=False, alias="provideClusterInfo")


class KubeconfigUser(_Section):
    token: str | None = Field(default=None, repr=False)
    token_file: str | None = Field(default=None, alias="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = Field(default=None, repr=False)
    plugin: ExecPlugin | None = Field(default=None, alias="exec")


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
class ClusterAccess:
    """A cluster's server, user and namespace. Every path in it is absolute."""

    server: KubeconfigServer
    user: KubeconfigUser
    namespace: str
    name: str = ""
    """The kubeconfig's name for the cluster. A pod does not know its own."""
    context: str = ""
    """The kubeconfig context's name. Empty in a pod."""


def find_access(options: ClusterOptions, environ: Mapping[str, str], where: str) -> ClusterAccess:
    """Find the cluster that the options or the environment name. Raises BadInput."""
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


def _in_a_pod(folder: Path, environ: Mapping[str, str]) -> ClusterAccess:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return ClusterAccess(
        KubeconfigServer(server=address, certificate_authority=str(folder / "ca.crt")),
        KubeconfigUser.model_validate({"tokenFile": str(folder / "token")}),
        read_text(folder / "namespace").strip(),
    )


def _from_files(paths: Sequence[Path], context_name: str | None) -> ClusterAccess:
    files = {p: validate(_File, parse_yaml(read_text(p), str(p)) or {}, str(p)) for p in paths}

    def find[M: BaseModel](model: type[M], kind: str, name: str) -> M:
        """Find an entry. As for kubectl, the first file to define a name wins."""
        entries = [(p, entry) for p, f in files.items() for entry in getattr(f, f"{kind}s") or ()]
        for path, entry in entries:
            if entry.name == name:
                where = f"{path}: {kind} {shorten(name, 60)}"
                return validate(model, _anchored(getattr(entry, kind) or {}, path, where), where)
        known = format_list([entry.name for _, entry in entries]) or "none"
        raise BadInput(f"{paths[0]}: there is no {kind} {shorten(name, 60)!r}: it has {known}")

    name = context_name or next(filter(None, (f.current_context for f in files.values())), None)
    if not name:
        raise BadInput(f"{paths[0]}: has no current-context: set `context` in the settings")
    context = find(_Context, "context", name)
    user = find(KubeconfigUser, "user", context.user) if context.user else KubeconfigUser()
    server = find(KubeconfigServer, "cluster", context.cluster)
    return ClusterAccess(server, user, context.namespace or "default", context.cluster, name)


def _anchored(section: object, file: Path, where: str) -> object:
    """Make the paths in a kubeconfig's section absolute, and refuse unsupported keys."""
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


@dataclass(frozen=True)
class Credentials:
    tls: ssl.SSLContext
    token: str | None = field(repr=False)
    expires: datetime | None


class _Issued(BaseModel):
    token: str | None = None
    certificate: str | None = Field(default=None, alias="clientCertificateData")
    key: str | None = Field(default=None, alias="clientKeyData")
    expires: AwareDatetime | None = Field(default=None, alias="expirationTimestamp")


class _ExecCredential(BaseModel):
    status: _Issued


async def sign_in(access: ClusterAccess, environ: Mapping[str, str], now: datetime) -> Credentials:
    """Return fresh credentials. Raises BadInput, which never quotes a credential."""
    user = access.user
    expires: datetime | None = now + REREAD
    token = read_text(Path(user.token_file)) if user.token_file else user.token
    certificate = _pem(user.client_certificate_data, user.client_certificate)
    key = _pem(user.client_key_data, user.client_key)
    if user.plugin and not (token or certificate):
        issued = await _run(user.plugin, access.server, environ)
        token, certificate, key = issued.token, issued.certificate, issued.key
        expires = issued.expires and issued.expires - timedelta(seconds=30)
    token = (token or "").strip() or None
    if token and not _TOKEN.fullmatch(token):
        raise BadInput("the token holds spaces or other characters that cannot be sent")
    tls = await asyncio.to_thread(_tls, access.server, certificate, key)
    return Credentials(tls, token, expires)


def _pem(data: str | None, path: str | None) -> str | None:
    if not data:
        return read_text(Path(path)) if path else None
    try:
        return base64.b64decode(data).decode()
    except ValueError:
        raise BadInput("a certificate or key in the kubeconfig is not valid base64") from None


def _tls(server: KubeconfigServer, certificate: str | None, key: str | None) -> ssl.SSLContext:
    # Not the default context: its strict checks turn down the authorities of many older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if server.insecure_skip_tls_verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif authority := _pem(server.certificate_authority_data, server.certificate_authority):
            tls.load_verify_locations(cadata=authority)
        else:
            tls.load_default_certs()
        if certificate:
            # The ssl module takes a key only from a file. This one is private and short-lived.
            with tempfile.NamedTemporaryFile("w") as pair:
                pair.write(f"{certificate}\n{key or ''}")
                pair.flush()
                tls.load_cert_chain(pair.name, password="")
    except (OSError, TypeError, ValueError):
        raise BadInput("a certificate or key is not valid, unencrypted PEM") from None
    return tls


async def _run(plugin: ExecPlugin, server: KubeconfigServer, environ: Mapping[str, str]) -> _Issued:
    spec: dict[str, object] = {"interactive": False}
    if plugin.wants_cluster:
        spec["cluster"] = server.model_dump(by_alias=True, exclude_defaults=True)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env or ()}
    name = f"the exec plugin {Path(plugin.command).name}"
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env={**environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # It can hold a sign-in link or a token.
        )
    except (OSError, ValueError):
        raise BadInput(f"{name} could not be run: install it where the bot runs") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise BadInput(f"{name} exited with {process.returncode}: run it by hand to see why")
    try:
        return _ExecCredential.model_validate_json(output).status
    except ValidationError:
        raise BadInput(f"{name} did not print an ExecCredential") from None


def path_of(group: str, plural: str, namespace: str | None = None, name: str | None = None) -> str:
    """Return an API path. `group` is `v1` or like `apps/v1`, and no namespace means all."""
    steps = [*(("namespaces", namespace) if namespace else ()), plural, *([name] if name else ())]
    root = "apis" if "/" in group else "api"
    return f"/{root}/{group}/" + "/".join(quote(step, safe="") for step in steps)


class TooMany(RequestFailed):
    """A list is longer than was asked for. `items` are its first."""

    def __init__(self, items: list[JsonObject]) -> None:
        super().__init__(f"Kubernetes lists over {len(items):,} objects: name namespaces")
        self.items = items


class KubernetesClient:
    """A client for one cluster. Raises BadInput if there is none; requests raise RequestFailed.

    It keeps no connection, so there is nothing to close, and none goes stale before a fix.
    """

    def __init__(
        self, options: ClusterOptions, environ: Mapping[str, str], clock: Clock, where: str
    ) -> None:
        self._access = find_access(options, environ, where)
        self._environ = environ
        self._clock = clock
        self._timeout = options.timeout.total_seconds()
        self._credentials: Credentials | None = None
        self.namespace = self._access.namespace
        """The context's, or the pod's own."""
        self.name = self._access.name
        self.host = urlsplit(self._access.server.server).netloc

    async def get(self, path: str) -> JsonObject:
        return await self._ask("GET", path, {})

    async def list(
        self, path: str, selector: str = "", *, fields: str = "", most: int = PAGE * MOST_PAGES
    ) -> list[JsonObject]:
        """Return every page's items. Those of built-in kinds have no `kind` or `apiVersion`.

        Raises TooMany past `most`.
        """
        items: list[JsonObject] = []
        query = {"limit": str(PAGE)} | ({"labelSelector": selector} if selector else {})
        query |= {"fieldSelector": fields} if fields else {}
        for _ in range(-(-most // PAGE)):
            page = await self._ask("GET", path, query)
            items += page.get("items") or ()
            if not (more := page["metadata"].get("continue")):
                return items
            query["continue"] = more
        raise TooMany(items)

    async def download(self, path: str, query: Mapping[str, str]) -> bytes:
        """Return a reply that is not JSON, such as a container's log."""
        status, _, reply = await self._signed_send("GET", path, query)
        if status != HTTPStatus.OK:
            raise _refusal(status, json_in(reply))
        return reply

    async def patch(
        self,
        path: str,
        body: object,
        style: Literal["json", "merge"] = "json",
        *,
        dry_run: bool = False,
    ) -> JsonObject:
        query = {"fieldManager": "firstcause"} | ({"dryRun": "All"} if dry_run else {})
        return await self._ask("PATCH", path, query, body, f"application/{style}-patch+json")

    async def _ask(
        self, method: str, path: str, query: Mapping[str, str], body: object = None, kind: str = ""
    ) -> JsonObject:
        status, _, reply = await self._signed_send(method, path, query, body, kind)
        return await asyncio.to_thread(_answer, status, reply)

    async def _signed_send(
        self, method: str, path: str, query: Mapping[str, str], body: object = None, kind: str = ""
    ) -> HttpReply:
        reply = await self._send(method, path, query, body, kind)
        if reply.status != HTTPStatus.UNAUTHORIZED:
            return reply
        self._credentials = None  # Nothing was done, and the token may have rotated.
        return await self._send(method, path, query, body, kind)

    async def _signed_in(self) -> Credentials:
        held, now = self._credentials, self._clock()
        if held and (held.expires is None or now < held.expires):
            return held
        try:
            async with asyncio.timeout(self._timeout):
                self._credentials = await sign_in(self._access, self._environ, now)
        except (BadInput, TimeoutError) as error:
            why = str(error) or f"the exec plugin took over {self._timeout:g} s"
            raise Unsendable(f"could not sign in to Kubernetes: {why}") from None
        return self._credentials

    async def _send(
        self, method: str, path: str, query: Mapping[str, str], body: object, kind: str
    ) -> HttpReply:
        credentials, server = await self._signed_in(), self._access.server
        headers = {"Accept": "application/json"} | ({"Content-Type": kind} if kind else {})
        if credentials.token:
            headers["Authorization"] = f"Bearer {credentials.token}"
        tls_name = {"sni_hostname": server.tls_server_name} if server.tls_server_name else {}
        http = httpx.AsyncClient(verify=credentials.tls, proxy=server.proxy_url or None)
        async with http:
            return await send_request(
                http,
                method,
                server.server.rstrip("/") + path,
                server=f"Kubernetes at {urlsplit(server.server).hostname}",
                seconds=self._timeout,
                headers=headers,
                keep_alive=False,
                params=query,
                content=json.dumps(body) if kind else None,
                extensions=tls_name,
            )


def _answer(status: int, body: bytes) -> JsonObject:
    reply = json_in(body)
    if status == HTTPStatus.OK:
        if isinstance(reply, dict) and isinstance(reply.get("metadata"), dict):
            return reply
        raise RequestFailed("the reply is not from a Kubernetes API server: check its address")
    raise _refusal(status, reply)


def _refusal(status: int, reply: object) -> RequestFailed:
    if status == HTTPStatus.UNAUTHORIZED:
        return RequestFailed("Kubernetes did not accept the credentials: renew them", status)
    shown = reason_in(reply)
    if status == HTTPStatus.FORBIDDEN and " cannot " in shown:
        shown += ": grant that in the bot's Role"
    return RequestFailed(f"Kubernetes answered {status}: {shown}", status)
