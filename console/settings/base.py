"""Processes, storage and transport security."""

import os
from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from common.environment import words
from common.scheduling import DEFAULT_QUEUE
from console import conf
from console.local.folder import DataFolder
from console.operations.logs import logging_settings

DATA_DIR = conf.DATA_DIR.value
_folder = DataFolder(DATA_DIR)
_state = _folder.state
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGGING = logging_settings(conf.LOG_FORMAT.value, conf.LOG_LEVEL.value)

SECRET_KEY = conf.SECRET_KEY.value or _folder.read("secret-key")
ENCRYPTION_KEYS = conf.ENCRYPTION_KEYS.value or words(_folder.read("encryption-keys"))

PUBLIC_URL = conf.PUBLIC_URL.value_or(_state.get("public_url"))
_public = urlsplit(PUBLIC_URL)
_host = _public.hostname or ""
ALLOWED_HOSTS = [
    f"[{_host}]" if ":" in _host else _host,
    *conf.ALLOWED_HOSTS.value,
    *("127.0.0.1", "localhost", "[::1]"),
]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if _public.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    # We never end TLS ourselves, so there is a proxy.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT, SECURE_SSL_HOST = True, _public.netloc
    # Prometheus may ask these of a process directly.
    SECURE_REDIRECT_EXEMPT = [r"^api/v1/(discovery|placements)/", r"^metrics$"]
TRUSTED_PROXIES = conf.TRUSTED_PROXIES.value

_database: dict[str, Any]
if conf.DATABASE_URL.value:
    _database = dict(dj_database_url.parse(conf.DATABASE_URL.value))
    # A server that vanishes without closing its connections must not hold our threads for long.
    _patience = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
    _database["OPTIONS"] = _patience | _database.get("OPTIONS", {})
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": _folder.database,
        # Readers never wait. A writer takes its lock at BEGIN, the one place where it can queue.
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
        },
    }
DATABASES = {"default": _database | {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}}

# Empty means no Redis: nothing is cached, and pages are slower but right.
REDIS_URL = conf.REDIS_URL.value or (_state.get("redis_url", "") if _folder.in_use else "")
# Each process's own memory. What processes share is in `common.cache`.
_OWN_MEMORY = "django.core.cache.backends.locmem.LocMemCache"
CACHES = {"default": {"BACKEND": _OWN_MEMORY, "OPTIONS": {"MAX_ENTRIES": 100_000}}}

# Celery prefers these to its settings, and on a shared machine they are another project's.
for _foreign in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"):
    os.environ.pop(_foreign, None)
CELERY_BROKER_URL = (
    REDIS_URL.replace("unix://", "redis+socket://", 1).replace("?db=", "?virtual_host=")
    if REDIS_URL.startswith("unix://")
    else REDIS_URL or "memory://"
)
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "socket_connect_timeout": 2,
    "socket_keepalive": True,
    "max_retries": 0,
}
CELERY_TASK_PUBLISH_RETRY_POLICY = {"max_retries": 1, "interval_start": 0}
CELERY_TASK_DEFAULT_QUEUE = DEFAULT_QUEUE
CELERY_TASK_ROUTES = ["common.scheduling.route"]
CELERY_TASK_IGNORE_RESULT = True
# A process takes a message only when it is free, so nothing queues behind a long one.
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_DISABLE_PREFETCH = True
CELERY_WORKER_MAX_MEMORY_PER_CHILD = 1_000_000  # KiB
CELERY_WORKER_AUTOSCALER = "console.operations.pool:OnDemand"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_TASK_TIME_LIMIT = 3600

_archive: dict[str, Any]
if conf.S3_URL.value:
    _bucket = urlsplit(conf.S3_URL.value)
    _archive = {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": {
            "bucket_name": _bucket.netloc,
            "location": _bucket.path.strip("/"),
            "endpoint_url": conf.S3_ENDPOINT.value or None,
        },
    }
else:
    _archive = {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": conf.STORAGE_DIR.value or DATA_DIR / "storage"},
    }
STORAGES = {
    "default": _archive,
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
