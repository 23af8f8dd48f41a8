"""Tokens of an Azure managed identity, from the machine's metadata service."""

from __future__ import annotations

import contextlib
import json
import re
import time
from urllib.parse import urlencode, urlsplit

from agent.connections import NETWORK_ERRORS, cause, connect

TOKEN_URL = "http://169.254.169.254/metadata/identity/oauth2/token"
TIMEOUT_SECONDS = 5
RENEW_SECONDS_EARLY = 300
RETRY_SECONDS = 30


class IdentityError(Exception):
    pass


def monitor_domain(workspace_url: str) -> str:
    """Azure Monitor's domain in the cloud that a workspace belongs to."""
    host = urlsplit(workspace_url).hostname or ""
    return "monitor.azure." + (host[-2:] if host.endswith((".azure.cn", ".azure.us")) else "com")


class ManagedIdentity:
    """Without a client id, or with "system", it is the machine's own identity."""

    def __init__(self, token_url: str, resource: str, client_id: str) -> None:
        query = {"api-version": "2018-02-01", "resource": resource}
        if client_id not in ("", "system"):
            query["client_id"] = client_id
        self._url = urlsplit(token_url)
        self._target = f"{self._url.path or '/'}?{urlencode(query)}"
        self._token = ""
        self._expires_at = self._renew_at = 0.0

    def token(self) -> str:
        now = time.time()
        if now >= self._renew_at:
            try:
                self._token, self._expires_at = self._fetch()
            except IdentityError:
                if now >= self._expires_at:
                    raise
            soon = min(now + RETRY_SECONDS, self._expires_at)
            self._renew_at = max(self._expires_at - RENEW_SECONDS_EARLY, soon)
        return self._token

    def forget(self) -> None:
        self._expires_at = self._renew_at = 0.0

    def _fetch(self) -> tuple[str, float]:
        try:
            with contextlib.closing(connect(self._url, TIMEOUT_SECONDS, direct=True)) as connection:
                connection.request("GET", self._target, headers={"Metadata": "true"})
                reply = connection.getresponse()
                body = reply.read(1 << 16)
        except NETWORK_ERRORS as error:
            raise IdentityError(f"{self._url.netloc} cannot be reached: {cause(error)}") from None
        detail = ""
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            answer = json.loads(body)
            detail = str(answer.get("error_description", ""))[:200]
            if reply.status == 200 and re.fullmatch(r"[!-~]+", answer["access_token"]):
                return answer["access_token"], float(answer["expires_on"])
        raise IdentityError(f"{self._url.netloc} answered {reply.status} {detail}".strip())
