"""The Celery application. Its functions are in each package's `background.py`."""

import os
from typing import Any

from celery import Celery, signals
from django.conf import settings

from tasks.scheduling import SCHEDULE

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.settings")

app = Celery("trainvitals")
# The current application is per thread; other threads fall back on the default one.
app.set_default()
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(
    lambda: [*settings.INSTALLED_APPS, "tasks.sources", "console.operations", "console.fleet"],
    related_name="background",
)


@signals.beat_init.connect
def _load_schedule(sender: Any, **_: Any) -> None:
    app.loader.import_default_modules()
    sender.scheduler.merge_inplace(SCHEDULE)


@signals.setup_logging.connect
def _keep_our_logging(**_: Any) -> None:
    """With a receiver here, Celery leaves Django's logging as it is."""
