"""Takes samples from the collectors and gives each workspace a queue and a thread of its own."""

from __future__ import annotations

import logging
import random
import shutil
import threading
import time
from collections import deque
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from queue import SimpleQueue

from agent.remote_write.client import Client, WriteError
from agent.remote_write.encoding import Entry, encode_in_parts
from agent.remote_write.spool import Spool
from agent.workspaces import Workspace

log = logging.getLogger(__name__)

SAMPLES_PER_REQUEST = 2000
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 10
LOG_AGAIN_SECONDS = 60


class Queue:
    """Sends one workspace's spool in order."""

    def __init__(self, workspace: Workspace, spool: Spool) -> None:
        self.workspace = workspace  # May be replaced by one with other credentials.
        self.spool = spool
        self.sent = 0
        self.error = ""
        self._logged_at = 0.0
        self._news: SimpleQueue[None] = SimpleQueue()  # It wakes a thread faster than an Event.
        self._interrupted = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name="remote-write", daemon=True).start()

    def put(self, body: bytes, samples: int) -> None:
        self.spool.put(body, samples)
        if self._news.empty():
            self._news.put(None)

    def redirect(self, workspace: Workspace) -> None:
        if workspace != self.workspace:
            self.workspace = workspace
            self._interrupted.set()

    def close(self) -> None:
        self._closed = True
        self._news.put(None)
        self._interrupted.set()

    def _run(self) -> None:
        client = Client(self.workspace)
        backoff = FIRST_BACKOFF_SECONDS
        while not self._closed:
            request = self.spool.oldest()
            if request is None:
                self._news.get()
                continue
            if client.workspace is not self.workspace:
                client.close()
                client = Client(self.workspace)
            try:
                client.write(request[0])
            except WriteError as error:
                self._failed(error)
                if error.retry:
                    # Jitter keeps a fleet from returning all at once.
                    self._interrupted.wait(max(error.retry_after, backoff * random.uniform(0.5, 1)))
                    self._interrupted.clear()
                    backoff = min(backoff * 2, LONGEST_BACKOFF_SECONDS)
                    continue
                self.spool.finish(dropped_as="rejected")
            else:
                self.spool.finish()
                self.sent += request[1]
                if self.error:
                    log.info("%s takes samples again", self.workspace.name)
                    self.error = ""
            backoff = FIRST_BACKOFF_SECONDS
        client.close()

    def _failed(self, error: WriteError) -> None:
        if not self.error or time.monotonic() - self._logged_at > LOG_AGAIN_SECONDS:
            fate = "samples wait in the spool" if error.retry else "these samples are dropped"
            log.error("%s %s; %s", self.workspace.name, error, fate)
            self._logged_at = time.monotonic()
        self.error = str(error)


class Outbox:
    def __init__(self, folder: Path) -> None:
        self.queues: tuple[Queue, ...] = ()
        self._folder = folder
        self._waiting: deque[Entry] = deque()

    def configure(self, workspaces: Sequence[Workspace], spool_bytes: int) -> None:
        """All workspaces get the same samples, so one that replaces another takes its spool."""
        running = {queue.spool.folder: queue for queue in self.queues}
        present = {*running, *self._folder.glob("*")}
        left = sorted(present - {self._folder / workspace.key for workspace in workspaces})
        queues = []
        for workspace in workspaces:
            folder = source = self._folder / workspace.key
            if folder not in present and left:
                source = max(left, key=lambda each: _likeness(workspace, running.get(each)))
                left.remove(source)
            queue = running.pop(source, None) or Queue(workspace, Spool(source, spool_bytes))
            queue.spool.move(folder)
            queue.redirect(workspace)
            queue.spool.limit_bytes = spool_bytes
            queues.append(queue)
        self.queues = tuple(queues)
        for queue in running.values():
            queue.close()
            name, unsent = queue.workspace.name, queue.spool.samples
            log.info("%s is removed, with %d unsent samples", name, unsent)
        # While there is no workspace, the spools wait for the next.
        for folder in left if workspaces else ():
            shutil.rmtree(folder, ignore_errors=True)

    def add(self, points: Sequence[Entry]) -> None:
        """Keep points for the next `flush`: labels are most of a request, so sharing one pays."""
        self._waiting.extend(points)

    def flush(self) -> None:
        self.send([self._waiting.popleft() for _ in range(len(self._waiting))])

    def send(self, points: Sequence[Entry]) -> None:
        """Queue points in requests of their own, so that their rejection costs no others."""
        for body, samples in encode_in_parts(points, SAMPLES_PER_REQUEST):
            for queue in self.queues:
                queue.put(body, samples)

    def close(self, wait_seconds: float) -> None:
        """Give working workspaces a moment to take the rest. The others' stays on disk."""
        self.flush()
        deadline = time.monotonic() + wait_seconds
        while time.monotonic() < deadline and any(
            queue.spool.samples and not queue.error for queue in self.queues
        ):
            time.sleep(0.02)
        for queue in self.queues:
            queue.close()


def _likeness(workspace: Workspace, queue: Queue | None) -> float:
    return SequenceMatcher(None, workspace.url, queue.workspace.url).ratio() if queue else 0
