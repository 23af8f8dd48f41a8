"""The real `trainvitals up` or `demo`, in a process of its own."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import requests

from console.local.folder import DataFolder
from tests.rigs import seats
from tests.rigs.processes import Server, clean_environment, conda, free_port, wait_until
from tests.rigs.servers import redis_program

TRAINVITALS = [sys.executable, "-P", "-m", "console"]


def trainvitals(*arguments, env=None, cwd=None, program=TRAINVITALS):
    """Run one command as a user would, and return the finished process."""
    return subprocess.run(
        [*program, *map(str, arguments)],
        env=clean_environment(**(env or {})),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )


class Api(requests.Session):
    """Takes paths under `/api/v1/`, paths from the root, and whole URLs."""

    def __init__(self, base_url, token=None):
        super().__init__()
        self.base_url, self.trust_env = base_url, False
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, url, **options):
        if "://" not in url:
            url = self.base_url + (url if url.startswith("/") else f"/api/v1/{url}")
        return super().request(method, url, **{"timeout": 120, **options})


class Console(Server):
    """`with Console(folder, "--prometheus", url, env={...}) as console: console.api.get("tasks/")`

    Its children are `redis`, `prometheus`, `web`, `worker` and `beat`. One that dies is restarted.
    """

    def __init__(self, folder, *options, command="up", env=None, program=TRAINVITALS):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.data_dir, self.port = Path(folder) / "data", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.program, self._settings, self._cookies = program, env or {}, None
        if program is TRAINVITALS:  # Skip, and do not fail, where these cannot be had.
            redis_program()
            conda("prometheus")
        super().__init__(
            f"trainvitals {command}",
            [*program, command, "--port", self.port, "--data-dir", self.data_dir, *options],
            Path(folder) / "output.log",
            env=clean_environment(**self._settings),
            cwd=Path(folder),
            ready=lambda: "Ctrl-C" in self.output,
        )

    def start(self):
        self.log.write_text("")
        seats.take(self)
        try:
            super().start()
        except BaseException:
            seats.leave(self)
            raise
        self.token = (self.data_dir / "admin-token").read_text().strip()
        self.api = Api(self.url, self.token)
        return self

    def stop(self, grace_seconds=60):
        super().stop(grace_seconds)
        seats.leave(self)

    @property
    def output(self):
        return self.log.read_text()

    @property
    def sign_in_link(self):
        return re.search(r"Sign in\s+(\S+)", self.output)[1]

    @property
    def prometheus_url(self):
        return DataFolder(self.data_dir).state["prometheus_url"]

    @property
    def prometheus_login_url(self):
        return DataFolder(self.data_dir).read("prometheus/url")

    @property
    def redis_url(self):
        return DataFolder(self.data_dir).state["redis_url"]

    @property
    def pids(self):
        return DataFolder(self.data_dir).state["pids"]

    def log_of(self, child):
        return (self.data_dir / "logs" / f"{child}.log").read_text()

    def kill_child(self, child):
        """Kill a child outright, and wait until the supervisor has started it again."""
        pid = self.pids[child]
        os.killpg(pid, signal.SIGKILL)
        wait_until(lambda: self.pids[child] != pid, f"a new {child}")

    def signal_child(self, child, number):
        """With SIGSTOP and SIGCONT, make a child hang and go on."""
        os.killpg(self.pids[child], number)

    def run(self, *arguments):
        """Run another command on the same data folder."""
        return trainvitals(
            *arguments, "--data-dir", self.data_dir, env=self._settings, program=self.program
        )

    def shell(self, code):
        """Run Python with Django set up on this console's database, and return what it prints."""
        done = self.run("shell", "--no-imports", "-c", code)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sign_in(self, page):
        """Sign the page in as the admin, and return it."""
        if self._cookies:
            page.context.add_cookies(self._cookies)
            return page
        page.goto(self.sign_in_link)
        if "/sign-in/" in page.url:  # The link asks first, so that a preview cannot use it up.
            page.locator("form [type=submit]").first.click()
            page.wait_for_url(lambda url: "/sign-in/" not in url)
        self._cookies = page.context.cookies()
        return page
