"""Turning a kubeconfig's user into a token and a TLS context, running its exec plugin if any."""

import asyncio
import base64
import json
import re
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from graph.records.base import BadInput
from integrations.files import read_text
from integrations.kubernetes.kubeconfig import Access, Plugin, Server

REREAD = timedelta(minutes=1)
"""Tokens and certificates in files rotate."""
_TOKEN = re.compile(r"[!-~]+")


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


async def sign_in(access: Access, environ: Mapping[str, str], now: datetime) -> Credentials:
    """Raises BadInput, which never quotes a credential."""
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


def _tls(server: Server, certificate: str | None, key: str | None) -> ssl.SSLContext:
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


async def _run(plugin: Plugin, server: Server, environ: Mapping[str, str]) -> _Issued:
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
