"""`conf_plugin.json`: reading it, writing it and noticing edits."""

from __future__ import annotations

import contextlib
import difflib
import fcntl
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.files import replace_file
from agent.workspaces import ConfigError, Workspace, parse_workspaces, split_url

__all__ = ["Config", "ConfigError", "ConfigFile", "load", "parse", "parse_workspaces", "update"]

log = logging.getLogger(__name__)

LABEL_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]:,]|[^\s{}\[\]:,"]+')
DEFAULT_EXPORTERS = (
    ("node", "http://localhost:9100/metrics"),
    ("dcgm", "http://localhost:9400/metrics"),
    ("slurm", "http://localhost:9200/metrics"),
)


@dataclass(frozen=True)
class Config:
    rdma_enabled: bool = False
    normal_enabled: bool = False
    workspaces: tuple[Workspace, ...] = ()
    exporters: tuple[tuple[str, str], ...] = DEFAULT_EXPORTERS  # (job, url)
    extra_metrics: tuple[str, ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    spool_megabytes: int = 64
    warnings: tuple[str, ...] = ()


def _switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word in ("true", "1", "1.0", "yes", "on"):
        return True
    if word in ("false", "0", "0.0", "no", "off"):
        return False
    raise ConfigError("must be true or false")


def _exporters(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(isinstance(url, str) for url in value.values()):
        raise ConfigError('must be like {"node": "http://localhost:9100/metrics"}')
    exporters = []
    for job, url in value.items():
        parts = split_url(url.strip())
        if not job or parts.username:
            raise ConfigError("needs a job name for each exporter, and a url without a password")
        exporters.append((job, parts._replace(path=parts.path or "/metrics").geturl()))
    return tuple(exporters)


def _patterns(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(
        isinstance(item, str) and re.fullmatch(r"[a-zA-Z0-9_:*]+", item) for item in value
    ):
        raise ConfigError('must be a list of metric names, like ["node_hwmon_*"] or ["*"]')
    return tuple(value)


def _labels(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(
        LABEL_NAME.fullmatch(name) and isinstance(text, str) for name, text in value.items()
    ):
        raise ConfigError('must be like {"cluster": "east"}, with names of letters, digits and _')
    if taken := sorted(value.keys() & {"node", "job", "instance", "device", "port"}):
        raise ConfigError(f"cannot set {taken[0]}: the agent does")
    return tuple(sorted(value.items()))


def _megabytes(value: Any) -> int:
    match = re.fullmatch(r"([0-9]{1,4})(\.0+)?", str(value).strip())
    if not match or not 1 <= int(match[1]) <= 1024:
        raise ConfigError("must be a whole number from 1 to 1024")
    return int(match[1])


KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "PrometheusRdmaCounterCollectorEnabled": ("rdma_enabled", _switch),
    "PrometheusNormalCollectorEnabled": ("normal_enabled", _switch),
    "PrometheusUserPasswordUrlList": ("workspaces", parse_workspaces),
    "PrometheusExporters": ("exporters", _exporters),
    "PrometheusExtraMetrics": ("extra_metrics", _patterns),
    "PrometheusExternalLabels": ("labels", _labels),
    "PrometheusSpoolMegabytes": ("spool_megabytes", _megabytes),
}
SPELLINGS = {key.lower(): key for key in KEYS}


def parse(data: bytes) -> Config:
    text, document = _decode(data)
    values: dict[str, Any] = {}
    warnings = []
    for written, line, entry_lines in _keys(text):
        key = SPELLINGS.get(written.strip().lower())
        if key is None:
            # Other programs' keys may share the file, so only a likely typo earns a word.
            if close := difflib.get_close_matches(written, KEYS, 1, 0.8):
                warnings.append(f"line {line}: {written} is ignored; did you mean {close[0]}?")
            continue
        name, read = KEYS[key]
        if name in values:
            raise ConfigError(f"line {line}: {key} is given twice")
        try:
            values[name] = read(document[written])
        except ConfigError as error:
            if error.entry is not None and error.entry < len(entry_lines):
                line = entry_lines[error.entry]
            raise ConfigError(f"line {line}: {key} {error}") from None
    if (values.get("rdma_enabled") or values.get("normal_enabled")) and not values.get(
        "workspaces"
    ):
        warnings.append("nothing is sent: PrometheusUserPasswordUrlList names no workspace")
    return Config(**values, warnings=tuple(warnings))


def load(path: Path) -> Config:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None


def update(path: Path, changes: Mapping[str, Any]) -> Config:
    """Change some keys and keep the others. Nothing is written unless the result is valid."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # The file itself is replaced, so cannot be locked.
        document = _decode(path.read_bytes())[1] if path.exists() else {}
        changed = {key.lower() for key in changes}
        kept = {key: value for key, value in document.items() if key.strip().lower() not in changed}
        data = (json.dumps({**kept, **changes}, indent=4) + "\n").encode()
        config = parse(data)
        replace_file(path, data)
    finally:
        os.close(folder)
    return config


def _decode(data: bytes) -> tuple[str, dict[str, Any]]:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(f"line {line}: the text is not UTF-8; save it as UTF-8") from None
    text = re.sub(r"\r\n?", "\n", text)
    if not text.strip():
        raise ConfigError("line 1: the file is empty; write {} to turn everything off")
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ConfigError(_explain(text, error)) from None
    except (ValueError, RecursionError):
        raise ConfigError("line 1: a value is too long or nested too deeply") from None
    if not isinstance(document, dict):
        raise ConfigError("line 1: the file must hold one object, between { and }")
    return text, document


def _explain(text: str, error: json.JSONDecodeError) -> str:
    before, found = text[: error.pos].rstrip(), text[error.pos : error.pos + 1]
    line, advice = error.lineno, error.msg.removesuffix(" at").removesuffix(" starting")
    if found in ("}", "]") and before.endswith(","):
        line, advice = before.count("\n") + 1, f"remove the comma before {found}"
    elif found in ("/", "#"):
        advice = "JSON allows no comments"
    elif found in ("'", "“", "”", "‘", "’"):
        advice = 'use plain double quotes (")'
    elif found == "`":
        advice = "remove the ``` that was pasted with it"
    elif found == "\xa0":
        advice = "replace the no-break space with a plain one"
    elif not found:
        advice = "the file ends too early; a closing bracket is missing"
    return f"line {line}: {advice}"


def _keys(text: str) -> Iterator[tuple[str, int, list[int]]]:
    """Each top-level key of valid JSON, with its line and the lines of its list's items."""
    keys: list[tuple[str, int, list[int]]] = []
    opened: list[str] = []
    previous, line, position = "", 1, 0
    for match in JSON_TOKEN.finditer(text):
        line += text.count("\n", position, match.start())
        token, position = match.group(), match.start()
        if token in ("}", "]"):
            opened.pop()
        elif opened == ["{"] and previous in ("{", ","):
            keys.append((json.loads(token), line, []))
        elif opened == ["{", "["] and previous in ("[", ","):
            keys[-1][2].append(line)
        if token in ("{", "["):
            opened.append(token)
        previous = token
    return iter(keys)


class ConfigFile:
    """The last good settings of a file that people edit. They outlast a restart too."""

    def __init__(self, path: Path, last_good: Path) -> None:
        self.path, self._name = path, str(path)  # It is asked for each second.
        self.config: Config | None = None
        self.error = ""
        self._last_good = last_good
        self._seen: object = None
        with contextlib.suppress(ConfigError):
            self.config = load(last_good)

    def refresh(self) -> bool:
        """Read the file if it has changed, and say whether the settings did."""
        try:
            status = os.stat(self._name)  # noqa: PTH116
            seen: object = (status.st_ino, status.st_ctime_ns, status.st_size)
            if seen == self._seen:
                return False
            data = self.path.read_bytes()
            self._seen = seen
            config = parse(data)
        except OSError as error:
            self._seen = None
            return self._refuse(f"cannot be read: {error.strerror}")
        except ConfigError as error:
            return self._refuse(str(error))
        for warning in config.warnings:
            log.warning("%s: %s", self.path, warning)
        with contextlib.suppress(OSError):
            replace_file(self._last_good, data)
        changed, self.config, self.error = config != self.config, config, ""
        return changed

    def _refuse(self, reason: str) -> bool:
        if (error := f"{self.path}: {reason}") != self.error:
            log.error("%s%s", error, ". Keeping the last good settings." if self.config else "")
        self.error = error
        return False
