"""The three kinds of process: `trainvitals web`, `worker` and `beat`."""

import argparse
import multiprocessing
import os
import signal
import time
from functools import cache
from typing import Any

from celery import signals
from django.conf import settings
from gunicorn.app.base import BaseApplication

from common.scheduling import DEFAULT_QUEUE, QUICK_QUEUE
from console import conf
from console.checks import set_up_django
from console.local import memory
from console.local.children import name_process
from console.local.options import add_address_options, require_free_port

QUICK_PROCESSES = 2
GRACE_SECONDS = 20


class WebServer(BaseApplication):
    def __init__(self, host: str, port: int) -> None:
        self.options = {
            "bind": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            "worker_class": "gthread",
            "workers": conf.WEB_PROCESSES.value,
            "threads": conf.WEB_THREADS.value,
            "worker_connections": 4000,  # Each agent keeps one.
            "preload_app": True,
            "timeout": 120,
            "graceful_timeout": GRACE_SECONDS,
            "keepalive": 5,
            "limit_request_line": 8190,
            "control_socket_disable": True,
            "logconfig_dict": settings.LOGGING,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        served = application()
        memory.prepare_to_fork()
        return served


@cache
def application() -> Any:
    from console import wsgi
    from console.operations.assets import with_static_files

    memory.load_web()
    return with_static_files(wsgi.application)


def web(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("trainvitals web", description="Serve the pages and the API.")
    add_address_options(parser)
    options = parser.parse_args(arguments)
    _set_up()
    run_web(options.host, options.port)


def run_web(host: str, port: int) -> None:
    require_free_port(host, port)
    memory.share_heaps()
    WebServer(host, port).run()


def worker(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("trainvitals worker", description="Do the background work.")
    parser.parse_args(arguments)
    _set_up()
    memory.load_celery()
    memory.prepare_to_fork()
    return run_worker()


def run_worker(*, on_demand: bool = False) -> int:
    """Run one Celery worker for each queue, and end when either does."""
    sizes = {DEFAULT_QUEUE: conf.WORKER_PROCESSES.value, QUICK_QUEUE: QUICK_PROCESSES}
    context = multiprocessing.get_context("fork")
    lanes = [context.Process(target=_work, args=(*lane, on_demand)) for lane in sizes.items()]
    for lane in lanes:
        lane.start()
    asked_to_stop = False

    def stop(*_: object) -> None:
        nonlocal asked_to_stop
        asked_to_stop = True
        for lane in lanes:
            lane.terminate()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    # Polled, because a lane's own children keep its sentinel open after it has died.
    while not asked_to_stop and all(lane.is_alive() for lane in lanes):
        time.sleep(0.2)
    status = 0 if asked_to_stop else 1
    if not asked_to_stop:
        stop()
    for lane in lanes:
        lane.join(GRACE_SECONDS)
        lane.kill()
    return status


def _work(queue: str, processes: int, on_demand: bool) -> None:
    from console.celery import app

    size = f"--concurrency={processes}"
    if on_demand:
        name_process(queue)
        signals.task_postrun.connect(memory.give_back)
        size = f"--autoscale={processes},{processes // 2}"
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    own = [f"--queues={queue}", size, f"--hostname={queue}@%h"]
    app.start(["--quiet", "worker", *own, *alone])


def beat(arguments: list[str]) -> None:
    description = "Queue the periodic work. Run one of these."
    argparse.ArgumentParser("trainvitals beat", description=description).parse_args(arguments)
    _set_up()
    run_beat()


def run_beat() -> None:
    from console.celery import app

    app.start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])


def _set_up() -> None:
    os.environ.setdefault(conf.LOG_FORMAT.name, "json")
    set_up_django(serving=True)
