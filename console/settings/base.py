"""Processes and storage."""

import dj_database_url

from console import conf

DATA_DIR = conf.DATA_DIR.value
PUBLIC_URL = conf.PUBLIC_URL.value.rstrip("/")
SECRET_KEY = conf.SECRET_KEY.value
ENCRYPTION_KEYS = conf.ENCRYPTION_KEYS.value
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

DATABASES = {
    "default": dj_database_url.parse(
        conf.DATABASE_URL.value or f"sqlite:///{DATA_DIR}/trainvitals.sqlite3"
    )
}
# Empty means no Redis: nothing is cached, and pages are slower but right.
REDIS_URL = conf.REDIS_URL.value
CELERY_BROKER_URL = REDIS_URL or "memory://"
CELERY_TASK_IGNORE_RESULT = True

STORAGES = {
    "default": {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": DATA_DIR / "storage"},
    },
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
