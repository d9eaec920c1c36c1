"""What to do when a kubeconfig may not use the API server's service proxy."""

import shlex
from typing import Protocol

import httpx
from pydantic import HttpUrl

from bot.app.context import Bot
from bot.setup.findings import DoctorFinding, fault
from integrations.http import RequestFailed, send_request
from integrations.kubernetes.client import ClusterOptions
from integrations.kubernetes.proxy import ProxyForbidden, proxy_name

PROBE_SECONDS = 10


class _Addressed(Protocol):
    @property
    def url(self) -> HttpUrl: ...


async def check_reach(bot: Bot, setting: str, server: _Addressed | None) -> DoctorFinding | None:
    """Return a fault if the proxy is forbidden. Any other failure is for the server's own check."""
    if not server or not (cluster := bot.settings.service_proxy):
        return None
    url = httpx.URL(str(server.url))
    try:
        if url.host.endswith((".svc", ".svc.cluster.local")):
            await send_request(bot.http, "GET", str(url), seconds=PROBE_SECONDS, read_body_of=())
    except RequestFailed as error:
        if isinstance(error, ProxyForbidden):
            fix, lines = ways_in(url, setting, cluster)
            return fault(setting.partition(".")[0], f"{setting} {error}.", fix, lines=lines)
    return None


def ways_in(url: httpx.URL, setting: str, cluster: ClusterOptions) -> tuple[str, tuple[str, ...]]:
    """Return advice, and its commands, for reaching the Service at a setting's address."""
    namespace, proxied = proxy_name(url)
    name, port = proxied.split(":")[-2:]
    given = {"--kubeconfig": cluster.kubeconfig, "--context": cluster.context, "-n": namespace}
    flags = (word for flag, value in given.items() if value for word in (flag, str(value)))
    role, local = f"firstcause-{name}", int(port) if int(port) > 1024 else int(port) + 3000
    variable = f"FIRSTCAUSE_{setting.upper().replace('.', '__')}__URL"
    return (
        "Have an administrator run the first two lines, or else run the last two yourself.",
        (
            f"kubectl -n {namespace} create role {role} --verb=get --resource=services/proxy "
            f"--resource-name={proxied}",
            f"kubectl -n {namespace} create rolebinding {role} --role={role} --user=YOUR_USER",
            f"kubectl {shlex.join(flags)} port-forward service/{name} {local}:{port} &",
            f"export {variable}={url.scheme}://127.0.0.1:{local}{url.path.rstrip('/')}",
        ),
    )
