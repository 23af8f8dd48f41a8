"""The Celery application. Its functions are in each package's `background.py`."""

import gc
import logging
import os
import time
from datetime import UTC, datetime
from typing import Any

from celery import Celery, Task, signals
from kombu.exceptions import OperationalError
from redis import RedisError

from common.scheduling import SCHEDULE
from console import meters
from console.modules import modules_named

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.settings")

logger = logging.getLogger(__name__)
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
FULL_COLLECTION_CPU_SECONDS = 3

_cpu_at_full_collection = 0.0


class BackgroundFunction(Task):
    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        """Drop a message that Redis cannot take: the database says what is still to be done."""
        try:
            return super().apply_async(*args, **kwargs)
        except (OperationalError, RedisError) as error:
            logger.warning("Could not queue %s: %s", self.name, error)
            return None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        started, outcome = time.monotonic(), "failed"
        try:
            result = self.run(*args, **kwargs)
            outcome = "succeeded"
            return result
        finally:
            meters.background_run(self.name, outcome, time.monotonic() - started)


@signals.worker_process_init.connect
def _collect_between_functions(**_: Any) -> None:
    """A sweep makes objects by the million, and collecting meanwhile took a tenth of its time."""
    gc.set_threshold(50_000, 20, 20)
    signals.task_postrun.connect(_collect, weak=False)


def _collect(**_: Any) -> None:
    # A collection during a long function leaves its frames in the oldest generation.
    global _cpu_at_full_collection
    is_due = time.process_time() - _cpu_at_full_collection > FULL_COLLECTION_CPU_SECONDS
    gc.collect(2 if is_due else 1)
    if is_due:
        _cpu_at_full_collection = time.process_time()


app = Celery("trainvitals", task_cls=BackgroundFunction)
# The current application is per thread; other threads fall back on the default one.
app.set_default()
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(
    lambda: [name.rpartition(".")[0] for name in modules_named("background")], "background"
)


@signals.beat_init.connect
def _load_schedule(sender: Any, **_: Any) -> None:
    app.loader.import_default_modules()
    # Beat keeps no state. All is due at its start, or restarts could put off a daily run for ever.
    sender.scheduler.merge_inplace(
        {name: entry | {"last_run_at": LONG_AGO} for name, entry in SCHEDULE.items()}
    )


@signals.worker_process_shutdown.connect
def _send_last_counts(**_: Any) -> None:
    meters.flush()


@signals.setup_logging.connect
def _keep_our_logging(**_: Any) -> None:
    """With a receiver here, Celery leaves Django's logging as it is."""
