"""Version 1 of the agents' protocol, as `docs/batch-jobs.md` describes it."""

from __future__ import annotations

import http.client
import json
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from agent import USER_AGENT
from agent.connections import is_loopback

_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 32 * 2**20


class ConsoleError(Exception):
    """`code` is set only where the console itself refused, and not a proxy or the network."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect could carry the credential to another host, or to plain HTTP."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def opener_for(url: str) -> urllib.request.OpenerDirector:
    local = is_loopback(urllib.parse.urlsplit(url).hostname or "")
    proxies = urllib.request.ProxyHandler({} if local else None)
    opener = urllib.request.build_opener(_NoRedirects, proxies)
    opener.addheaders = [("User-Agent", USER_AGENT)]
    return opener


def check_console_url(url: str, allow_http: bool) -> str:
    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("The console's address must start with https:// and name a host.")
    if parts.scheme == "http" and not (allow_http or is_loopback(parts.hostname)):
        raise ValueError(
            f"Refusing plain HTTP to {parts.hostname}: anyone on the network path could run "
            "commands on this node. Use https://, or pass --allow-http if you trust the network."
        )
    return url.rstrip("/")


class Console:
    def __init__(self, url: str) -> None:
        self._url = url
        self._opener = opener_for(url)

    def call(self, route: str, token: str, body: dict) -> dict:
        request = urllib.request.Request(
            f"{self._url}/agent/v1/{route}",
            json.dumps(body, ensure_ascii=False).encode(errors="replace"),
            {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        )
        try:
            reply = json.loads(self._send(request))
        except ValueError:
            reply = None
        # A proxy's sign-in page is a 200 too, and must not pass for a receipt.
        if not isinstance(reply, dict) or reply.get("protocol") != 1:
            raise ConsoleError(f"{self._url} did not answer as a Trainvitals console.")
        return reply

    def download(self, path: str) -> bytes:
        return self._send(urllib.request.Request(self._url + path))

    def _send(self, request: urllib.request.Request) -> bytes:
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                return response.read(_MAX_REPLY_BYTES)
        except urllib.error.HTTPError as error:
            raise self._refusal(error) from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise ConsoleError(f"Cannot reach {self._url}: {reason}") from None

    def _refusal(self, error: urllib.error.HTTPError) -> ConsoleError:
        try:
            with error:
                body = json.loads(error.read(65536))
            return ConsoleError(str(body["detail"]), error.code, str(body["code"]))
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            return ConsoleError(f"{self._url} answered {error.code} {error.reason}.", error.code)
