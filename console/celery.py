"""The Celery application. Its functions are in each package's `background.py`."""

import os
from typing import Any

from celery import Celery
from django.conf import settings

from tasks.scheduling import SCHEDULE

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.settings")

app = Celery("trainvitals")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(
    lambda: [*settings.INSTALLED_APPS, "tasks.sources", "console.operations", "console.fleet"],
    related_name="background",
)


@app.on_after_finalize.connect
def _schedule(sender: Celery, **_: Any) -> None:
    sender.conf.beat_schedule = SCHEDULE
