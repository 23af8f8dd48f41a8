"""How the console proves itself to a Prometheus, and which certificates it trusts."""

import ssl
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import certifi
import requests
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase

from agent.azure import IdentityError, ManagedIdentity, monitor_domain
from monitoring.prometheus import conf

REST_SECONDS = 5
MEMORY_FOLDER = Path("/dev/shm")


class CredentialsError(Exception):
    """A request could not be signed. The message is safe to show."""


class Header(AuthBase):
    """A fixed Authorization header. Unlike requests' own basic auth, it may hold UTF-8."""

    def __init__(self, value: str) -> None:
        self._value = value

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._value
        return request


class AzureIdentity(AuthBase):
    def __init__(self, workspace_url: str, client_id: str) -> None:
        resource = f"https://prometheus.{monitor_domain(workspace_url)}"
        self._identity = ManagedIdentity(conf.AZURE_TOKEN_URL.value, resource, client_id)
        self._lock = threading.Lock()
        self._failure = ""
        self._resting_until = 0.0

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token()}"
        request.register_hook("response", self._forget_if_refused)
        return request

    def _token(self) -> str:
        with self._lock:
            # Callers that queued behind a failed attempt do not each wait for their own.
            if time.monotonic() >= self._resting_until:
                try:
                    return self._identity.token()
                except IdentityError as error:
                    self._failure = f"No managed identity token: {error}."
                    self._resting_until = time.monotonic() + REST_SECONDS
            raise CredentialsError(self._failure)

    def _forget_if_refused(self, response: requests.Response, **_: Any) -> None:
        if response.status_code == 401:
            self._identity.forget()


def tls_context(ca_certificate: str, certificate: str, key: str) -> ssl.SSLContext:
    """A private CA replaces the public ones. All three are PEM text, or empty."""
    context = ssl.create_default_context(cadata=ca_certificate or None)
    if not ca_certificate:
        context.load_verify_locations(certifi.where())
    # Many private CAs lack the extensions that Python 3.13 began to insist on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate:
        # OpenSSL reads keys only from files: this one is private, brief and mostly in RAM.
        folder = MEMORY_FOLDER if MEMORY_FOLDER.is_dir() else None
        with tempfile.NamedTemporaryFile("w", dir=folder) as file:
            file.write(f"{certificate}\n{key}\n")
            file.flush()
            context.load_cert_chain(file.name, password="")
    return context


class TlsAdapter(HTTPAdapter):
    """Uses one context as it is; requests would add the public CAs to it."""

    def __init__(self, context: ssl.SSLContext, connections: int) -> None:
        self._context = context
        super().__init__(pool_maxsize=connections)

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *arguments: Any, **options: Any) -> None:
        pass
