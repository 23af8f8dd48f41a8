"""One console, from its first start to its second. The tests run in order."""

import contextlib
import os
import signal
import stat
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.console import Api, Console, trainvitals
from tests.rigs.processes import free_port, wait_until

pytestmark = pytest.mark.slow(seconds=50)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    (folder / "tasks.py").write_text("raise SystemExit('Invoke, not our package')")
    foreign = {"DJANGO_SETTINGS_MODULE": "another.project", "CELERY_BROKER_URL": "memory://"}
    with Console(folder, env=foreign) as running:
        yield running


def processes():
    """(pid, parent, group) of each live process."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent, group = path.read_text().rpartition(")")[2].split()[:3]
            if state != "Z":
                yield int(path.parent.name), int(parent), int(group)


def alive_in(groups):
    return [pid for pid, _, group in processes() if group in groups]


def last_success(console, function):
    samples = (
        sample
        for family in text_string_to_metric_families(console.api.get("/metrics").text)
        for sample in family.samples
        if "last_success" in sample.name and sample.labels["function"].endswith(function)
    )
    return next((sample.value for sample in samples), 0)


def test_the_data_and_the_admins_token_are_private(console):
    modes = {
        name: stat.S_IMODE((console.data_dir / name).stat().st_mode)
        for name in (".", "admin-token", "secret-key", "trainvitals.sqlite3")
    }

    assert modes == {
        ".": 0o700,
        "admin-token": 0o600,
        "secret-key": 0o600,
        "trainvitals.sqlite3": 0o600,
    }
    assert console.token not in console.output
    assert console.api.get("clusters/").json()["results"][0]["name"] == "default"


def test_the_probes_need_no_token_and_no_known_host(console):
    anonymous = Api(console.url)
    by_address = {"Host": "10.1.2.3:8000"}

    assert anonymous.get("/healthz", headers=by_address).status_code == 200
    assert anonymous.get("/readyz", headers=by_address).json() == {"database": True, "redis": True}


def test_the_printed_link_signs_the_admin_in_and_reaches_no_log(console, page):
    console.sign_in(page).goto(f"{console.url}/settings/clusters/")

    assert page.url.endswith("/settings/clusters/")
    assert "/sign-in/link/" in console.log_of("web")
    assert console.sign_in_link.rpartition("=")[2] not in console.log_of("web")


def test_redis_has_no_port_and_a_cap_that_spares_the_queue(console):
    with redis.Redis.from_url(console.redis_url, decode_responses=True) as client:
        config = client.config_get("*")

    assert (config["port"], config["maxmemory-policy"]) == ("0", "volatile-lru")
    assert int(config["maxmemory"]) > 0


def test_static_files_come_compressed(console):
    reply = Api(console.url).get("/static/css/console.css")

    assert reply.headers["Content-Encoding"] == "gzip"
    assert reply.content == (Path(__file__).parents[3] / "static/css/console.css").read_bytes()


def test_the_local_prometheus_takes_writes_and_asks_the_console_what_to_scrape(console):
    port = free_port()
    task = {
        "name": "otter",
        "status": "running",
        "started_at": "2026-01-01T00:00:00Z",
        "metrics_monitor": {"enabled": True, "endpoints": [{"port": port, "path": "/metrics"}]},
        "pods": [{"name": "otter-0", "node": "ash", "ip": "127.0.0.1"}],
    }
    assert console.api.post("tasks/", json=task).status_code == 201

    stranger, api = Api(console.prometheus_url), Api(console.prometheus_login_url)
    assert stranger.get("query?query=up").status_code == 401
    assert stranger.post("write", data=b"\0").status_code == 401
    assert urlsplit(console.prometheus_login_url).password not in console.output
    wait_until(lambda: f"127.0.0.1:{port}" in api.get("targets").text, "the task's endpoint")
    assert api.post("write", data=b"\0").status_code == 204  # An empty batch.


def pool_of(console, queue):
    tree = list(processes())
    [lane] = [
        pid
        for pid, parent, _ in tree
        if parent == console.pids["worker"]
        and Path(f"/proc/{pid}/comm").read_text() == f"tv-{queue}\n"
    ]
    return [pid for pid, parent, _ in tree if parent == lane]


def test_quick_work_goes_on_while_every_other_worker_process_is_stuck(console):
    wait_until(lambda: last_success(console, ".prune"), "the hourly run, at beat's start")
    stuck = set()

    def stop_more():
        for pid in set(pool_of(console, "default")) - stuck:
            os.kill(pid, signal.SIGSTOP)
            stuck.add(pid)
        return len(stuck) >= 4

    try:
        wait_until(stop_more, "the waiting work to get all four processes")
        since = time.time()
        wait_until(lambda: last_success(console, ".advance_jobs") > since, "a quick run", every=0.5)
    finally:
        for pid in stuck:
            os.kill(pid, signal.SIGCONT)


def test_a_child_holds_neither_the_supervisors_lock_nor_its_terminal(console):
    held = {
        path.name: path.resolve() for path in Path(f"/proc/{console.pids['worker']}/fd").iterdir()
    }

    assert held["1"] == held["2"] == console.data_dir / "logs/worker.log"
    assert not {console.log, console.data_dir / "lock"} & set(held.values())


def test_dead_children_are_named_and_started_again(console):
    for child in ("redis", "web", "worker", "beat"):
        console.kill_child(child)
        assert f"{child} was killed by signal 9. Starting it again" in console.output

    def ready():
        with contextlib.suppress(requests.ConnectionError):
            return console.api.get("/readyz").ok

    wait_until(ready, "the console")
    since = time.time()
    wait_until(lambda: last_success(console, ".advance_jobs") > since, "new work", every=0.5)


def test_a_second_console_on_the_same_folder_is_refused(console):
    done = trainvitals("up", "--port", free_port(), "--data-dir", console.data_dir)

    assert done.returncode == 1
    assert f"already running on {console.data_dir}, at {console.url}" in done.stderr
    assert console.api.get("/readyz").ok


def test_other_commands_find_the_running_consoles_address_and_redis(console):
    code = "from django.conf import settings as s; print(s.PUBLIC_URL, s.REDIS_URL)"

    assert console.shell(code) == f"{console.url} {console.redis_url}"


def test_ctrl_c_stops_all_that_was_started(console):
    groups, process = set(console.pids.values()), console.process
    assert len(alive_in(groups)) > len(groups)

    process.send_signal(signal.SIGINT)

    assert process.wait(60) == 0
    wait_until(lambda: not alive_in(groups), "every process to end")
    assert "Traceback" not in console.output


def test_sync_reads_a_stopped_consoles_own_prometheus(console):
    started_before = console.log_of("prometheus").count("Server is ready")

    done = console.run("sync", "--since", "1h")

    assert done.returncode == 0, done.stderr
    assert console.log_of("prometheus").count("Server is ready") == started_before + 1
    with pytest.raises(requests.ConnectionError):
        Api(console.prometheus_url).get("/-/ready")


def test_a_second_start_keeps_all_and_killing_the_supervisor_leaves_nothing(console):
    token, prometheus_url = console.token, console.prometheus_url

    console.start()

    assert (console.token, console.prometheus_url) == (token, prometheus_url)
    assert [task["name"] for task in console.api.get("tasks/").json()["results"]] == ["otter"]
    groups = set(console.pids.values())
    console.kill()
    wait_until(lambda: not alive_in(groups), "every process to end")
