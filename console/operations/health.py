"""Whether the services that the console stands on answer."""

import functools

import redis
from django.conf import settings
from django.db import Error, connection

from console.operations.cache import TIMEOUTS


def database_answers() -> bool:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM django_migrations LIMIT 1")
    except Error:
        return False
    return True


@functools.cache
def redis_client(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, **TIMEOUTS)


def redis_answers(url: str) -> bool:
    try:
        return bool(redis_client(url).ping())
    except redis.RedisError:
        return False


def readiness() -> dict[str, bool]:
    found = {"database": database_answers()}
    if settings.REDIS_URL:
        found["redis"] = redis_answers(settings.REDIS_URL)
    return found
