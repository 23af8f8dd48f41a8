"""The places that samples go to, as `PrometheusUserPasswordUrlList` describes them."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from agent import azure

WRITE_PATH = "/api/v1/write"
# Prometheus and VictoriaMetrics, Mimir, Thanos, Amazon.
WRITE_PATH_ENDINGS = ("/write", "/push", "/receive", "/remote_write")
HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")
HEADER_VALUE = re.compile(r"[ -~]*")

ALIASES = {"username": "user", "password": "passwd", "client_id": "azure_client_id"}


class ConfigError(ValueError):
    """A mistake in the settings. Its text never holds a secret."""

    def __init__(self, message: str, entry: int | None = None) -> None:
        super().__init__(message)
        self.entry = entry  # Which item of a list is at fault.


@dataclass(frozen=True)
class Workspace:
    url: str = field(repr=False)  # Its query may hold a key.
    user: str = ""
    passwd: str = field(default="", repr=False)
    bearer_token: str = field(default="", repr=False)
    bearer_token_file: str = ""
    azure_client_id: str = ""  # "system" is the machine's own identity.
    azure_token_url: str = azure.TOKEN_URL
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        """The address, safe to log."""
        return urlsplit(self.url)._replace(query="").geturl()

    @property
    def key(self) -> str:
        """Tells tenants of one service apart, and names the spool."""
        return hashlib.sha256(repr((self.url, self.user, self.headers)).encode()).hexdigest()[:12]


TEXT_KEYS = tuple(each.name for each in fields(Workspace) if each.name != "headers")


def entries_of(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = _unwrap(value)
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, (list, type(None))):
        raise ConfigError('must be a list like [{"user": "...", "passwd": "...", "url": "..."}]')
    return value or []


def parse_workspaces(value: Any) -> tuple[Workspace, ...]:
    """Read a list of `{user, passwd, url}`, or that list as a JSON string."""
    workspaces: dict[str, Workspace] = {}
    for index, entry in enumerate(entries_of(value)):
        try:
            workspace = _workspace(entry)
            if workspaces.setdefault(workspace.key, workspace) != workspace:
                raise ConfigError("repeats an earlier workspace with other settings")
        except ConfigError as error:
            raise ConfigError(f"entry {index + 1} {error}", index) from None
    return tuple(workspaces.values())


def split_url(text: str) -> SplitResult:
    try:
        parts = urlsplit(text)
        plain = re.fullmatch(r"[!-~]+", parts.netloc.rpartition("@")[2] + parts.path + parts.query)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            parts.hostname.encode("idna")
            return parts
    except ValueError:
        pass
    raise ConfigError("needs a url like https://host:9090, in ASCII and without spaces")


def _unwrap(text: str) -> Any:
    if not text.strip():
        return []
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        try:  # Scripts that build the string often escape its quotes once too often.
            return json.loads(text.replace('\\"', '"'))
        except json.JSONDecodeError:
            place = f"{error.msg} at its character {error.pos + 1}"
            raise ConfigError(f"is text that does not hold a JSON list: {place}") from None


def _workspace(entry: Any) -> Workspace:
    if not isinstance(entry, dict):
        raise ConfigError('must be an object like {"user": "...", "passwd": "...", "url": "..."}')
    given = {ALIASES.get(key.lower(), key.lower()): value for key, value in entry.items()}
    headers = _headers(given.pop("headers", None) or {})
    texts: dict[str, Any] = {}
    for key, value in given.items():
        if key not in TEXT_KEYS:
            known = ", ".join((*TEXT_KEYS, "headers"))
            raise ConfigError(f"has the unknown key {key[:40]!r}; the keys are {known}")
        if type(value) is int:  # Grafana Cloud's user names are numbers.
            value = str(value)
        if value is not None and not isinstance(value, str):
            raise ConfigError(f"must give {key} in quotes")
        if value:
            texts[key] = value if key == "passwd" else value.strip()

    parts = split_url(texts.get("url", ""))
    if parts.username:
        texts.setdefault("user", unquote(parts.username))
        texts.setdefault("passwd", unquote(parts.password or ""))
    texts["url"] = _write_url(parts)
    workspace = Workspace(headers=headers, **texts)
    _check(workspace)
    return workspace


def _write_url(parts: SplitResult) -> str:
    path = parts.path.rstrip("/")
    if not path.endswith(WRITE_PATH_ENDINGS):
        path = path.removesuffix("/api/v1") + WRITE_PATH
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, fragment="").geturl()


def _headers(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(
        HEADER_NAME.fullmatch(name) and isinstance(text, str) and HEADER_VALUE.fullmatch(text)
        for name, text in value.items()
    ):
        raise ConfigError('must give headers like {"X-Scope-OrgID": "lab"}, in plain ASCII')
    return tuple(sorted(value.items()))


def _check(workspace: Workspace) -> None:
    ways = ("user", "bearer_token", "bearer_token_file", "azure_client_id")
    used = [way for way in ways if getattr(workspace, way)]
    if len(used) > 1:
        raise ConfigError(f"has both {used[0]} and {used[1]}; keep one")
    if workspace.passwd and not workspace.user:
        raise ConfigError("has a passwd but no user")
    if workspace.key_file and not workspace.cert_file:
        raise ConfigError("has a key_file but no cert_file")
    if not HEADER_VALUE.fullmatch(workspace.bearer_token):
        raise ConfigError("has a bearer_token with a line break or a character outside ASCII")
    try:
        split_url(workspace.azure_token_url)
    except ConfigError:
        raise ConfigError("has an azure_token_url that is not an http(s) address") from None
