"""Redis as a cache with a size cap. Without it, or while it is down, every read is a miss."""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar
from uuid import uuid4

import redis
from django.conf import settings

from common import conf

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Changes with the format of anything cached, so that an upgrade never reads the old.
PREFIX = "trainvitals:1:"
RETRY_SECONDS = 2
FIRST_POLL_SECONDS = 0.01
LONGEST_POLL_SECONDS = 0.15

# Celery shares this Redis, so the cap is kept here and not left to Redis's own eviction.
_PUT = """
local sizes, written, expiring = KEYS[1], KEYS[2], KEYS[3]
local key, value, ms, now, cap = KEYS[4], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local function forget(old)
  local size = redis.call('HGET', sizes, old)
  if size then redis.call('HINCRBY', sizes, 'total', 0 - size) end
  redis.call('HDEL', sizes, old)
  redis.call('ZREM', written, old)
  redis.call('ZREM', expiring, old)
  redis.call('DEL', old)
end
for _, old in ipairs(redis.call('ZRANGEBYSCORE', expiring, 0, now, 'LIMIT', 0, 50)) do
  forget(old)
end
forget(key)
if #value > tonumber(cap) then return end
redis.call('SET', key, value, 'PX', ms)
redis.call('HSET', sizes, key, #value)
redis.call('ZADD', written, now, key)
redis.call('ZADD', expiring, now + ms / 1000, key)
redis.call('HINCRBY', sizes, 'total', #value)
while tonumber(redis.call('HGET', sizes, 'total')) > tonumber(cap) do
  local oldest = redis.call('ZRANGE', written, 0, 0)[1]
  if not oldest then redis.call('DEL', sizes) break end
  forget(oldest)
end
"""
_ACCOUNTS = [f"{PREFIX}ledger:{name}" for name in ("sizes", "written", "expiring")]
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"

_RENEW = """
local holder = redis.call('GET', KEYS[1])
if not holder or holder == ARGV[1] then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
"""
_PROGRAM = uuid4().hex

_down_until: dict[str, float] = {}


@cache
def client_of(url: str) -> Any:
    """The one client of that Redis. Its calls raise RedisError."""
    # Celery spells a Unix socket its own way.
    url = url.replace("redis+socket://", "unix://")
    return redis.Redis.from_url(url, socket_timeout=2, socket_connect_timeout=1, retry=None)


def _try(action: Callable[[Any], T], otherwise: T) -> T:
    url = settings.REDIS_URL
    if not url or time.monotonic() < _down_until.get(url, 0):
        return otherwise
    try:
        return action(client_of(url))
    except redis.ResponseError as error:  # Such as no memory left: what is there can be read.
        logger.warning("Redis refused a command: %s", error)
        return otherwise
    except (redis.RedisError, OSError) as error:
        logger.warning("Working without the cache: Redis failed (%s).", type(error).__name__)
        _down_until[url] = time.monotonic() + RETRY_SECONDS
        return otherwise


def key_of(kind: str, *parts: object) -> str:
    """Make a key of any length's worth of things that have a stable `repr`."""
    return f"{kind}:{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"


def answers(url: str) -> bool:
    """Ask now, even if it failed a moment ago."""
    try:
        return bool(client_of(url).ping())
    except redis.RedisError:
        return False


def is_available() -> bool:
    return _try(lambda client: bool(client.ping()), False)


def get(key: str) -> bytes | None:
    return _try(lambda client: client.get(PREFIX + key), None)


def get_many(keys: Sequence[str]) -> list[bytes | None]:
    missing: list[bytes | None] = [None] * len(keys)
    return _try(lambda client: client.mget([PREFIX + key for key in keys]), missing) if keys else []


def put(key: str, value: bytes, seconds: float) -> None:
    put_many({key: value}, seconds)


def put_many(values: Mapping[str, bytes], seconds: float) -> None:
    def write(client: Any) -> None:
        limits = (max(int(seconds * 1000), 1), time.time(), conf.CACHE_MEGABYTES.value * 2**20)
        batch = client.pipeline(transaction=False)
        for key, value in values.items():
            batch.eval(_PUT, 4, *_ACCOUNTS, PREFIX + key, value, *limits)
        batch.execute()

    _try(write, None)


def count_up(key: str, seconds: int) -> int:
    """Add one to a short-lived counter and return it, or 0 without Redis."""

    def add(client: Any) -> int:
        return int(client.pipeline().incr(PREFIX + key).expire(PREFIX + key, seconds).execute()[0])

    return _try(add, 0)


def forget_count(key: str) -> None:
    _try(lambda client: client.delete(PREFIX + key), None)


def _as_holder(key: str) -> tuple[str, str]:
    """A lease's name in Redis, and the mark that this thread holds it by."""
    return f"{PREFIX}lease:{key}", f"{_PROGRAM}:{os.getpid()}:{threading.get_ident()}"


@contextmanager
def lease(key: str, seconds: float) -> Iterator[bool]:
    """Yield whether no one else is at this work. Without Redis, everyone is let in."""
    name, mark = _as_holder(key)
    mine = _try(lambda client: bool(client.set(name, mark, nx=True, px=int(seconds * 1000))), True)
    try:
        yield mine
    finally:
        if mine:
            _try(lambda client: client.eval(_RELEASE, 1, name, mark), None)


def wait_for(key: str, seconds: float) -> bool:
    """Wait this long at most for whoever holds a lease, and tell whether anyone did."""
    name, deadline, was_held = _as_holder(key)[0], time.monotonic() + seconds, False
    while _try(lambda client: client.exists(name), 0) and time.monotonic() < deadline:
        was_held = True
        time.sleep(3 * FIRST_POLL_SECONDS)
    return was_held


def renew(key: str, seconds: float) -> None:
    """Inside `lease`, hold it for that much longer, unless it ran out and another has it now."""
    _try(lambda client: client.eval(_RENEW, 1, *_as_holder(key), int(seconds * 1000)), None)


def shared(key: str, compute: Callable[[], tuple[bytes, float]], patience_seconds: float) -> bytes:
    """Return the cached value, or let one caller compute it while the others wait.

    `compute` also says for how many seconds its value is good; 0 keeps it out of the cache.
    """
    deadline, pause = time.monotonic() + patience_seconds, FIRST_POLL_SECONDS
    while (value := get(key)) is None:
        with lease(key, patience_seconds) as mine:
            if mine and (value := get(key)) is not None:
                break
            if mine or time.monotonic() > deadline:
                value, seconds = compute()
                if seconds:
                    put(key, value, seconds)
                break
        time.sleep(pause)
        pause = min(pause * 1.3, LONGEST_POLL_SECONDS)
    return value
