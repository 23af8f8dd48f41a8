"""Keeps our processes small: what they all need is loaded once, and shared by forking."""

import ctypes
import gc
import os
import sys
from importlib import import_module

from django.db import connections
from django.template.loader import get_template
from django.urls import get_resolver

from common.encryption import cipher
from console import conf

M_ARENA_MAX = -8
# What the servers and Django would otherwise import in each process, once it runs.
COMMON_MODULES = (
    "django.core.cache.backends.locmem",
    "django.db.models.sql.compiler",
    "numpy.ma",
)
WEB_MODULES = (
    "django.conf.locale.en.formats",
    "django.contrib.messages.storage.fallback",
    "django.contrib.sessions.serializers",
    "gunicorn.glogging",
    "gunicorn.workers.gthread",
)
CELERY_MODULES = (
    "billiard.popen_fork",
    "billiard.sharedctypes",
    "billiard.synchronize",
    "celery.app.amqp",
    "celery.app.control",
    "celery.app.events",
    "celery.app.log",
    "celery.apps.beat",
    "celery.apps.worker",
    "celery.backends.base",
    "celery.bin.celery",
    "celery.concurrency.prefork",
    "celery.events.receiver",
    "celery.worker.components",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "console.operations.pool",
    "kombu.transport.redis",
)

_libc = ctypes.CDLL(None)


def leave_out_unused() -> None:
    """Call before Django is set up. REST framework imports PostgreSQL's driver if it can."""
    if not conf.DATABASE_URL.value:
        sys.modules["psycopg"] = None  # type: ignore[assignment]


def load_web() -> None:
    _load(WEB_MODULES)
    get_template("base.html")  # And with it the engine and all tags.


def load_celery() -> None:
    from console.celery import app

    # Or each process would run Django's checks again, and ignore what they find.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    _load(CELERY_MODULES)
    app.loader.import_default_modules()
    app.finalize()


def _load(modules: tuple[str, ...]) -> None:
    for module in (*COMMON_MODULES, *modules):
        import_module(module)
    _ = get_resolver().reverse_dict  # Imports every view.
    cipher().encrypt(b"")  # OpenSSL builds its tables at its first use.


def prepare_to_fork() -> None:
    connections.close_all()
    # Or each full collection would walk all modules, and copy their pages into every process.
    gc.freeze()
    give_back()


def give_back(**_: object) -> None:
    """Return freed memory to the system. glibc would keep the room of the largest work so far."""
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def share_heaps() -> None:
    """glibc gives each thread a heap, and each would keep the room of its largest chart."""
    if set_option := getattr(_libc, "mallopt", None):
        set_option(M_ARENA_MAX, 1)
