"""The Prometheus that `up` runs: the one that it downloads, and a newer one on PATH."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from agent.remote_write.client import Client
from agent.remote_write.encoding import Series, encode, reading, stamp
from agent.workspaces import parse_workspaces
from console.errors import StartError
from console.local import prometheus
from console.local.folder import DataFolder
from jobs import builtins
from jobs.commands import prepare_work
from jobs.models import Command
from monitoring.prometheus.connection import connect
from tasks.models import Cluster
from tests.rigs.processes import Server, conda, free_port
from tests.rigs.prometheus import program

HOUR = 3600


class Local(Server):
    def __init__(self, path):
        self.folder = DataFolder(path)
        (path / "logs").mkdir(parents=True, exist_ok=True)
        self.own = own = prometheus.LocalPrometheus(self.folder, free_port())
        super().__init__("prometheus", own.command, own.log, cwd=own.cwd, ready=own.ready)
        self.login_url = self.folder.read("prometheus/url")

    def write(self, node, moment):
        point = Series("m", {"node": node}), reading(1) + stamp(int(moment * 1000))
        Client(parse_workspaces([{"url": self.login_url}])[0]).write(encode([point]))

    def samples(self):
        reply = requests.get(f"{self.login_url}/api/v1/query?query=m[9d]").json()
        return sum(len(each["values"]) for each in reply["data"]["result"])


@pytest.fixture
def downloaded(monkeypatch):
    monkeypatch.setenv("PATH", str(conda("prometheus")), prepend=":")


@pytest.mark.parametrize("newer", [False, True])
def test_it_takes_a_whole_spool_behind_newer_samples(tmp_path, downloaded, monkeypatch, newer):
    if newer:
        monkeypatch.setenv("PATH", str(program().parent), prepend=":")
    with Local(tmp_path) as local:
        local.write("ash", time.time())
        local.write("birch", time.time() - 17.9 * HOUR)

        assert local.samples() == 2


def test_after_a_long_stop_agents_catch_up_first(tmp_path, downloaded, monkeypatch):
    monkeypatch.setattr(prometheus, "AGENTS_RETURN_SECONDS", 60)
    now = time.time()
    with Local(tmp_path) as local, ThreadPoolExecutor() as pool:
        local.own.take_backlog()  # A new one has nothing to wait for.
        local.write("ash", now - 50 * HOUR)
        first_scrape = pool.submit(lambda: (local.own.take_backlog(), local.write("birch", now)))
        for hours in (49, 30, 2):
            time.sleep(0.2)
            local.write("ash", now - hours * HOUR)
        first_scrape.result(30)

        assert local.samples() == 5


def test_its_password_lasts_and_goes_to_no_other_address(db, tmp_path, settings, downloaded):
    settings.DATA_DIR = tmp_path
    local = Local(tmp_path)
    password = local.login_url.partition("@")[0].rpartition(":")[2]
    own, other = local.own.url, f"http://127.0.0.1:{free_port()}"
    given = {builtins.WORKSPACES: [{"url": own}, {"url": other}]}

    work, shown = prepare_work(Command.objects.get(slug=builtins.SECOND_LEVEL), given)

    sent = work["parameters"][builtins.WORKSPACES]
    assert sent == [{"url": own, "user": "trainvitals", "passwd": password}, {"url": other}]
    assert password in work["secrets"]
    assert password not in str(shown)
    assert connect(Cluster(prometheus_url=own)).session.auth
    assert not connect(Cluster(prometheus_url=other)).session.auth
    assert password in Local(tmp_path / "restored").login_url
    settings.ENCRYPTION_KEYS = ["rotated" * 5]
    assert password in Local(tmp_path).login_url
    assert password not in Local(tmp_path / "another").login_url


def test_a_password_chosen_before_the_first_start_is_the_one_it_takes(tmp_path, downloaded):
    (tmp_path / "prometheus").mkdir()
    (tmp_path / "prometheus/url").write_bytes(b"http://trainvitals:a%2Fb@127.0.0.1\r\n")

    with Local(tmp_path) as local:
        ready = f"{local.own.url}/-/ready"
        assert requests.get(ready, auth=("trainvitals", "a/b")).ok
        assert requests.get(ready).status_code == 401


@pytest.mark.parametrize(
    "typed", ["hunter2", "http://trainvitals:hunter/2@127.0.0.1", "http://mia:hunter2@127.0.0.1"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_login_that_it_cannot_use_is_named_and_kept(tmp_path, downloaded, typed, encoding):
    (tmp_path / "prometheus").mkdir()
    (tmp_path / "prometheus/url").write_text(typed, encoding)

    with pytest.raises(StartError, match="prometheus/url must be") as refusal:
        Local(tmp_path)

    assert "hunter" not in str(refusal.value)
    assert (tmp_path / "prometheus/url").read_text(encoding) == typed
