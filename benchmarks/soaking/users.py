"""People who read pages and charts, register tasks, and check all that they are shown."""

import random
import threading
import time
from dataclasses import dataclass, field

import requests

from benchmarks.soaking import fleet
from benchmarks.soaking.deployment import Deployment
from tests.rigs.console import Api

PAUSE_SECONDS = (1, 5)
PAGES = ("/tasks/", "/tasks/{}/", "/tasks/{}/pods/", "/tasks/{}/monitoring/", "/cluster/")


@dataclass(frozen=True)
class Request:
    kind: str
    began: float
    seconds: float
    status: int  # 0 if no answer came.


@dataclass
class Record:
    requests: list[Request] = field(default_factory=list)
    accepted: list[tuple[int, str]] = field(default_factory=list)
    checked: list[int] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    tracebacks: list[str] = field(default_factory=list)


def check_chart(task: int, reply: dict, record: Record) -> None:
    """Compare each point with the formula. A gap is allowed only with a reason, or while live."""
    (panel,) = reply["panels"]
    must_be_whole = task % 2 and not (panel["no_data"] or panel["notices"])
    lines = {line["name"]: line["values"] for line in panel["series"]}
    checked = 0
    for column, at in enumerate(reply["timestamps"]):
        # The levels that samples in this column, or one scrape to either side, can have had.
        reach = fleet.SCRAPE_SECONDS + 5
        ends = [fleet.expected(task, at - reply["step"] - reach), fleet.expected(task, at + reach)]
        inside = 1 < column < len(reply["timestamps"]) - 2
        for name in lines.keys() & ends[0].keys():
            value, (low, high) = lines[name][column], sorted(end[name] for end in ends)
            checked += value is not None
            if (
                (must_be_whole and inside)
                if value is None
                else not low - 0.01 <= value <= high + 0.01
            ):
                record.wrong.append(f"run-{task} {name} at {at}: {value}, not {low} to {high}")
    if not (checked or panel["no_data"] or panel["notices"]):
        record.wrong.append(f"run-{task}: an empty chart without a reason")
    record.checked.append(checked)


class User(threading.Thread):
    def __init__(self, index: int, site: Deployment, record: Record, stop: threading.Event) -> None:
        super().__init__(name=f"user-{index + 1}", daemon=True)
        self.site, self.record, self.stop = site, record, stop
        self.random = random.Random(index)
        token, cookies = site.people[index]
        self.apis = [Api(url, token) for url in site.urls]
        self.browsers = [Api(url) for url in site.urls]
        for browser in self.browsers:
            browser.cookies.update(cookies)

    def run(self) -> None:
        while not self.stop.wait(self.random.uniform(*PAUSE_SECONDS)):
            task = self.random.randrange(fleet.TASKS)
            (act,) = self.random.choices([self.chart, self.page, self.write], [5, 4, 1])
            try:
                act(task, self.site.task_ids[task])
            except (KeyError, ValueError) as error:
                self.record.wrong.append(f"{act.__name__}: an unreadable reply: {error!r}")

    def chart(self, task: int, task_id: int) -> None:
        query = {"panel": "gpu-utilization"}
        if not task % 2:
            query["start"] = self.random.choice(["now-15m", "now-30m", None])
        path = f"tasks/{task_id}/metrics/"
        if reply := self.send("chart", self.apis, "GET", path, params=query):
            check_chart(task, reply.json(), self.record)

    def page(self, _: int, task_id: int) -> None:
        self.send("page", self.browsers, "GET", self.random.choice(PAGES).format(task_id))

    def write(self, *_: int) -> None:
        name = f"{self.name}-{self.random.getrandbits(48):x}"
        body = {"name": name, "team": "vision", "status": "pending"}
        if reply := self.send("write", self.apis, "POST", "tasks/", json=body):
            self.record.accepted.append((reply.json()["id"], name))

    def send(
        self, kind: str, sessions: list[Api], method: str, path: str, **options: object
    ) -> requests.Response | None:
        session, began = self.random.choice(sessions), time.time()
        # A pause outlasts an idle connection about as often as not; a browser would try again.
        options |= {"timeout": 30, "allow_redirects": False, "headers": {"Connection": "close"}}
        try:
            reply = session.request(method, path, **options)
        except requests.RequestException:
            reply = None
        status = 0 if reply is None else reply.status_code
        self.record.requests.append(Request(kind, began, time.time() - began, status))
        if reply is not None and "Traceback" in reply.text:
            self.record.tracebacks.append(path)
        return reply if status in (200, 201) else None
