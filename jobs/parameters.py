"""A command's parameters: their types, the text that a script gets, and what must stay hidden."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from rest_framework.exceptions import ValidationError

from agent.commands.output import MASK, mask

TYPES = ("string", "integer", "boolean", "choice", "json")
# Linux takes 128 KiB in one environment variable.
MAX_VALUE_BYTES = 100_000
MAX_JSON_DEPTH = 32
SECRET_NAME = re.compile(
    r"(?i)(passw(or)?d|secret|token|authorization|(api|private|access)[_-]?key)(?!_?(file|url)$)"
)

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_ADDRESS_KEY = re.compile(r"(?i)user(name)?|url|\w+_file")
_SHORTEST_MASKED_PART = 4
_PLAIN_WORD = re.compile(r"[\w.:@=+,-]+", re.ASCII)
_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


@dataclass(frozen=True)
class Value:
    """`text` goes to a shell and between quotes; `value` to a bare placeholder in Python."""

    value: Any
    text: str


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str = "string"
    required: bool = True
    default: Any = None
    secret: bool = False
    choices: list[str] = field(default_factory=list)
    minimum: int | None = None
    maximum: int | None = None
    help: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether no value of it can mean anything to an interpreter."""
        if self.type == "choice":
            return all(_PLAIN_WORD.fullmatch(choice) for choice in self.choices)
        return self.type in ("integer", "boolean")

    def read(self, given: Any) -> Value:
        """Raise ValueError, which never quotes the value, if it does not fit."""
        given = self.default if given is None else given
        if given is None:
            if self.required:
                raise ValueError("This parameter is required.")
            return Value("" if self.type == "string" else None, "")
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        _check_text(text)
        if self.type == "integer":
            return self._integer(text.strip())
        if self.type == "boolean":
            if (truth := _BOOLEANS.get(text.strip().lower())) is None:
                raise ValueError("Give true or false, or 1 or 0.")
            return Value(truth, json.dumps(truth))
        if self.type == "json":
            return Value(_json(text), text)
        if self.type == "choice" and text not in self.choices:
            raise ValueError(f"Choose one of: {', '.join(self.choices)}.")
        return Value(text, text)

    def _integer(self, text: str) -> Value:
        if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            raise ValueError("Give a whole number.")
        number = int(text)
        if self.minimum is not None and number < self.minimum:
            raise ValueError(f"Give at least {self.minimum}.")
        if self.maximum is not None and number > self.maximum:
            raise ValueError(f"Give at most {self.maximum}.")
        return Value(number, str(number))


def _check_text(text: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("A value cannot hold a NUL character or half of a surrogate pair.")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise ValueError(f"A value can be at most {MAX_VALUE_BYTES:,} bytes long.")


def _json(text: str) -> Any:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
        for _, leaf in _leaves(value):
            _check_text(leaf)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"This is not valid JSON: {error.msg} ({place}).") from None
    except RecursionError:
        raise ValueError(f"This JSON nests deeper than {MAX_JSON_DEPTH} levels.") from None
    return value


def _leaves(value: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Every text and number inside a JSON value, with the nearest key."""
    if depth > MAX_JSON_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        for name, item in value.items():
            _check_text(name)
            yield from _leaves(item, name, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key, depth + 1)
    elif isinstance(value, str) or type(value) is int:
        yield key, str(value)


def _leaves_of(text: str) -> list[tuple[str, str]]:
    try:
        return list(_leaves(_json(text))) if text.lstrip().startswith(("[", "{")) else []
    except ValueError:
        return []


def embedded_secrets(text: str) -> set[str]:
    """Passwords inside JSON or a URL. They are hidden even where nobody ticked "secret"."""
    leaves = _leaves_of(text)
    found = {leaf for key, leaf in leaves if SECRET_NAME.search(key)}
    for part in [leaf for _, leaf in leaves] or [text]:
        for password in _URL_PASSWORD.findall(part):
            found |= {password, unquote(password)}
    return found - {""}


def _spellings(secret: str) -> set[str]:
    """How scripts and their errors commonly print a text."""
    return {
        secret,
        secret.strip(),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(secret.encode())[2:-1],
        quote(secret, safe=""),
        base64.b64encode(secret.encode()).decode(),
        secret.replace("'", "'\\''"),  # As `set -x` does.
        *(line.strip() for line in secret.splitlines() if len(line.strip()) >= 8),
    } - {""}


def secrets_of(parameter: Parameter, value: Value) -> set[str]:
    found = embedded_secrets(value.text)
    if parameter.secret and parameter.type != "boolean":
        found.add(value.text)
        for key, leaf in _leaves_of(value.text):
            # An error is of little use if it cannot say where, and as whom, it happened.
            hidden = leaf.partition("?")[2] if _ADDRESS_KEY.fullmatch(key) else leaf
            if len(hidden) >= _SHORTEST_MASKED_PART:
                found.add(hidden)
    return set().union(*map(_spellings, found))


def shown(parameter: Parameter, value: Value) -> Any:
    """The value as pages, replies and the audit log have it."""
    if parameter.secret:
        return MASK if value.text else None
    if secrets := secrets_of(parameter, value):
        # Written afresh, since JSON has many ways to spell one password.
        text = json.dumps(json.loads(value.text)) if _leaves_of(value.text) else value.text
        return mask(text, secrets)
    return value.value


def read_values(parameters: list[Parameter], given: Mapping[str, Any]) -> dict[str, Value]:
    known = ", ".join(parameter.name for parameter in parameters) or "none"
    names = {parameter.name for parameter in parameters}
    problems = dict.fromkeys(given.keys() - names, f"No such parameter. It takes: {known}.")
    values = {}
    for parameter in parameters:
        try:
            values[parameter.name] = parameter.read(given.get(parameter.name))
        except ValueError as error:
            problems[parameter.name] = str(error)
    if problems:
        raise ValidationError({"parameters": {name: [text] for name, text in problems.items()}})
    return values
