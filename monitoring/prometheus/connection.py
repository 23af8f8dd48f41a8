"""How to reach one cluster's Prometheus: address, credentials and the backend's limits."""

from dataclasses import dataclass
from typing import cast
from urllib.parse import quote, unquote, urlsplit

import requests
from django.db.models import TextChoices
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase
from requests.utils import get_environ_proxies

from agent.connections import basic_auth, is_loopback
from common.local_prometheus import login_for
from monitoring import conf
from monitoring.prometheus.amazon import SigV4, region_in
from monitoring.prometheus.credentials import (
    AzureIdentity,
    CredentialsError,
    Header,
    TlsAdapter,
    tls_context,
)
from tasks.models import Cluster

__all__ = ["Auth", "Backend", "Connection", "CredentialsError", "connect", "secrets_of"]

AZURE_SERIES_SECONDS = 12 * 3600
AZURE_QUERY_SECONDS = 32 * 86400
AMAZON_SECONDS = 32 * 86400  # Its quota was 32 days, and is 95 now.


class Backend(TextChoices):
    PROMETHEUS = "prometheus", "Prometheus, or compatible"
    VICTORIAMETRICS = "victoriametrics", "VictoriaMetrics"
    THANOS = "thanos", "Thanos"
    MIMIR = "mimir", "Mimir or Cortex"
    AZURE = "azure", "Azure Monitor"
    AMAZON = "amazon", "Amazon Managed Service for Prometheus"


class Auth(TextChoices):
    NONE = "none", "None"
    BASIC = "basic", "User and password"
    BEARER = "bearer", "Bearer token"
    AZURE = "azure", "Azure managed identity"
    AWS = "aws", "AWS signature (SigV4)"


@dataclass
class Quirks:
    """How a store differs from Prometheus, by its settings or as its answers have shown."""

    wants_one_metric: bool = False
    limits_series: bool = False
    changes_case: bool = False
    is_victoria: bool = False


@dataclass(frozen=True)
class Connection:
    base_url: str
    session: requests.Session
    quirks: Quirks
    # The longest span that `/series` answers for, where the backend has a limit.
    max_series_span_seconds: int | None = None
    # The same for a query, its range selectors included.
    max_query_span_seconds: int | None = None
    # Whether `/series` takes `=~` and `!~`.
    series_takes_regex: bool = True


def secrets_of(cluster: Cluster) -> dict[str, str]:
    return cast("dict[str, str]", cluster.prometheus_secrets)  # Its column is text.


def backend_of(cluster: Cluster) -> Backend:
    host = urlsplit(cluster.prometheus_url).hostname or ""
    if ".prometheus.monitor.azure." in host or cluster.prometheus_options.get("auth") == Auth.AZURE:
        return Backend.AZURE
    if region_in(cluster.prometheus_url) or cluster.prometheus_options.get("auth") == Auth.AWS:
        return Backend.AMAZON
    return Backend(cluster.prometheus_options.get("backend") or Backend.PROMETHEUS)


def connect(cluster: Cluster) -> Connection:
    """Raises CredentialsError, as a request through the session may."""
    backend, options = backend_of(cluster), cluster.prometheus_options
    url = _base_url(cluster.prometheus_url, backend, options.get("tenant", ""))
    session = requests.Session()
    # The environment may choose a proxy, but not credentials (~/.netrc) or certificates.
    session.trust_env = False
    if not is_loopback(urlsplit(url).hostname or ""):
        session.proxies = get_environ_proxies(url)
    session.headers["User-Agent"] = "trainvitals"
    session.auth = _auth(cluster)
    session.mount(f"{urlsplit(url).scheme}://", _adapter(cluster, url))
    if (tenant := options.get("tenant")) and backend != Backend.VICTORIAMETRICS:
        default = "THANOS-TENANT" if backend == Backend.THANOS else "X-Scope-OrgID"
        session.headers[options.get("tenant_header") or default] = tenant
    if backend == Backend.AZURE:
        quirks = Quirks(wants_one_metric=True, changes_case=True)
        return Connection(url, session, quirks, AZURE_SERIES_SECONDS, AZURE_QUERY_SECONDS, False)
    if backend == Backend.AMAZON:
        return Connection(url, session, Quirks(), AMAZON_SECONDS, AMAZON_SECONDS)
    return Connection(url, session, Quirks(is_victoria=backend == Backend.VICTORIAMETRICS))


def _base_url(address: str, backend: Backend, tenant: str) -> str:
    parts = urlsplit(address)
    path = parts.path.rstrip("/")
    if not path and backend == Backend.MIMIR:
        path = "/prometheus"
    elif backend == Backend.VICTORIAMETRICS and tenant and "/select/" not in path:
        path += f"/select/{quote(tenant, safe=':')}/prometheus"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{path}"


def _auth(cluster: Cluster) -> AuthBase | None:
    options, secrets = cluster.prometheus_options, secrets_of(cluster)
    match options.get("auth"):
        case Auth.BASIC:
            return Header(basic_auth(options.get("username", ""), secrets.get("password", "")))
        case Auth.BEARER:
            return Header(f"Bearer {secrets.get('bearer_token', '')}")
        case Auth.AZURE:
            return AzureIdentity(cluster.prometheus_url, options.get("azure_client_id", ""))
    if (region := region_in(cluster.prometheus_url)) or options.get("auth") == Auth.AWS:
        return SigV4(options.get("aws_region") or region)
    parts = urlsplit(cluster.prometheus_url)
    if parts.username:
        return Header(basic_auth(unquote(parts.username), unquote(parts.password or "")))
    login = login_for(cluster.prometheus_url)
    return Header(basic_auth(*login)) if login else None


def _adapter(cluster: Cluster, url: str) -> HTTPAdapter:
    connections, options = conf.PROMETHEUS_CONCURRENCY.value, cluster.prometheus_options
    if not url.startswith("https:"):
        return HTTPAdapter(pool_maxsize=connections)
    try:
        context = tls_context(
            options.get("ca_certificate", ""),
            options.get("client_certificate", ""),
            secrets_of(cluster).get("client_key", ""),
        )
    except (OSError, ValueError, TypeError):
        raise CredentialsError(
            f"The certificates of cluster {cluster.name} cannot be read. Enter them again."
        ) from None
    return TlsAdapter(context, connections)
