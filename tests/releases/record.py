"""Keeps this version's API schema and a small demo's data folder: `make release-fixtures`."""

import gzip
import json
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from tests.releases import kept
from tests.rigs.console import Console
from tests.rigs.processes import wait_until

GPUS = 32
KEPT = ("trainvitals.sqlite3", "storage", "secret-key", "encryption-keys")
PANELS = ("gpu-utilization", "rdma-transmit", "memory-used")
# Panels' wording may improve. Their numbers may not change.
NUMBERS = ("id", "unit", "series", "coverage")

_SETTLED = """
from tasks.models import Task
ended = Task.objects.exclude(ended_at=None).exclude(started_at=None)
print(ended.count() > 1 and not ended.filter(archive=None).exists())
"""
# Running tasks' answers would change with the clock. The folder then reaches nothing, and holds a
# secret for later versions to decrypt.
_DETACH = """
from django.db import connection
from tasks.models import Cluster, Task
Task.objects.filter(status="running").delete()
Cluster.objects.update(prometheus_url="", prometheus_secrets={"password": "only-for-tests"})
connection.cursor().execute("VACUUM")
"""


def run_demo(folder):
    with Console(folder, "--gpus", GPUS, command="demo") as demo:

        def ended():
            return [t for t in demo.api.get("tasks/").json()["results"] if t["ended_at"]]

        wait_until(lambda: demo.shell(_SETTLED) == "True", "the archive", seconds=900, every=10)
        wait_until(lambda: all(t["diagnosed_until"] for t in ended()), "diagnosis", 900, every=5)
        job = _run_job(demo.api)
        tasks = ended()
    demo.shell(_DETACH)
    return demo, tasks, job


def _run_job(api):
    parameter = {"name": "password", "type": "string", "required": True, "secret": True}
    command = {"name": "greet", "language": "shell", "content": "echo hello"}
    made = api.post("commands/", json=command | {"parameters": [parameter]})
    assert made.ok, made.text
    node = wait_until(lambda: api.get("agents/").json()["results"], "an agent")[0]["node"]
    job = {"name": "greeting", "command": made.json()["id"], "targets": {"nodes": [node]}}
    made = api.post("jobs/", json=job | {"parameters": {"password": "only-for-tests"}})
    assert made.ok, made.text
    path = f"jobs/{made.json()['id']}/"
    wait_until(
        lambda: api.get(path).json()["status"] in ("succeeded", "failed"), "the job", every=1
    )
    return path


def lasting_replies(demo, tasks, job):
    paths = [job, f"{job}results/"]
    for task in tasks:
        base = f"tasks/{task['id']}/"
        paths += [base, f"{base}events/", f"{base}findings/"]
        paths += [f"{base}metrics/?panel={panel}" for panel in PANELS]
    replies = kept.ask(demo.data_dir, demo.token, paths)
    assert not (refused := {p: r for p, r in replies.items() if "detail" in r}), refused
    for path, reply in replies.items():
        if "/metrics/" in path:
            assert reply["archived"], path
            reply["panels"] = [{key: panel[key] for key in NUMBERS} for panel in reply["panels"]]
        elif "/events/" in path:
            replies[path] = {"results": reply["results"]}
    return replies


def smallest_backup(file, folder):
    """One account, in this version's format."""
    file.unlink(missing_ok=True)
    for command in (["migrate"], ["sign-in", "user-17", "--admin"], ["backup", file]):
        kept.succeed(*command, "--data-dir", folder)


def _anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main():
    target = kept.HERE / metadata.version("trainvitals")
    with tempfile.TemporaryDirectory() as scratch:
        demo, tasks, job = run_demo(Path(scratch))
        target.mkdir(exist_ok=True)
        with tarfile.open(target / "data.tar.xz", "w:xz") as archive:
            for name in KEPT:
                archive.add(demo.data_dir / name, name, filter=_anonymous)
        replies = {"token": demo.token, "replies": lasting_replies(demo, tasks, job)}
        (target / "replies.json.gz").write_bytes(gzip.compress(json.dumps(replies).encode()))
        smallest_backup(target / "backup.zip", Path(scratch) / "empty")
        schema = kept.succeed("spectacular", "--format=openapi-json", "--data-dir", demo.data_dir)
        (target / "openapi.json").write_text(json.dumps(json.loads(schema), indent=1) + "\n")
    for file in sorted(target.iterdir()):
        print(f"{file}: {file.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
