"""One line for each log record: JSON for collectors, text for people."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "request", "data"}
# Our own tokens, and passwords in URLs.
_SECRETS = re.compile(r"\btv_[\w-]{20,}|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")


def _redact(text: str) -> str:
    return _SECRETS.sub("[hidden]", text)


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return _redact(super().format(record))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps({key: _plain(value) for key, value in entry.items()})


def _plain(value: Any) -> Any:
    return value if isinstance(value, int | float | None) else _redact(str(value))


def logging_settings(style: str, level: str) -> dict[str, Any]:
    formatter = JsonFormatter if style == "json" else TextFormatter
    own = {"handlers": [], "level": level.upper(), "propagate": True}
    # These say at length, and with arguments that may be secret, that all is well.
    chatty = (
        "celery.app.trace",
        "celery.worker.strategy",
        "celery.beat",
        "django.db.backends",
        "urllib3",
        "httpx",
        "httpx2",
        "botocore",
        "azure",
        "apprise",
    )
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"()": formatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
        "root": {"handlers": ["stderr"], "level": level.upper()},
        "loggers": {
            "django": own,
            "gunicorn.error": own,
            # Requests are logged once, by our middleware.
            "gunicorn.access": {"handlers": [], "propagate": False},
            "django.request": {"level": "ERROR"},
            **{name: {"level": "WARNING"} for name in chatty},
        },
    }
