"""Django's cache on Redis. Without Redis it misses, and pages are slower but right."""

import functools
from collections.abc import Callable
from typing import Any

from django.core.cache.backends.redis import RedisCache
from redis import RedisError

TIMEOUTS = {"socket_connect_timeout": 1, "socket_timeout": 2}


def _or_else(method: Callable[..., Any], fallback: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def forgiving(self: RedisCache, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except RedisError:
            return fallback(*args, **kwargs)

    return forgiving


def _missing(key: str, *_: Any, **__: Any) -> None:
    raise ValueError(f"Key '{key}' not found.")


class ForgivingRedisCache(RedisCache):
    """While Redis is away, acts as a cache that forgets each entry at once."""

    def __init__(self, server: str, params: dict[str, Any]) -> None:
        super().__init__(server, {"OPTIONS": TIMEOUTS, **params})

    get = _or_else(RedisCache.get, lambda key, default=None, version=None: default)
    get_many = _or_else(RedisCache.get_many, lambda *_, **__: {})
    has_key = _or_else(RedisCache.has_key, lambda *_, **__: False)
    add = _or_else(RedisCache.add, lambda *_, **__: True)
    set = _or_else(RedisCache.set, lambda *_, **__: None)
    set_many = _or_else(RedisCache.set_many, lambda data, *_, **__: list(data))
    touch = _or_else(RedisCache.touch, lambda *_, **__: False)
    incr = _or_else(RedisCache.incr, _missing)
    delete = _or_else(RedisCache.delete, lambda *_, **__: False)
    delete_many = _or_else(RedisCache.delete_many, lambda *_, **__: None)
