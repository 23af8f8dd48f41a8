"""What each release left in `tests/releases/<version>/`, for later ones to honour."""

import gzip
import json
import tarfile
from pathlib import Path

from tests.rigs.console import trainvitals

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/openapi.json"))

# With no Prometheus and no worker, the answers can only come from the data folder.
_ASK = """
import json
from django.test import Client
client = Client(headers={{"Authorization": "Bearer " + {token!r}, "Host": "localhost"}})
replies = {{path: client.get("/api/v1/" + path) for path in {paths!r}}}
print(json.dumps({{path: reply.json() for path, reply in replies.items()}}))
"""


def unpack(release, folder):
    with tarfile.open(HERE / release / "data.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def _upgraded(replies):
    """What the changelog's upgrade steps say has changed: a failed task is no longer healthy."""
    failed = {"state": "failed", "summary": "The task failed, and its metrics show no cause."}
    for path, reply in replies.items():
        task = replies.get("/".join(path.split("/")[:2]) + "/", {})
        if task.get("status") == "failed" and "verdict" in reply:
            reply["verdict"] |= failed
    return replies


def recorded(release):
    """The admin's token of that release, and what its API answered for each path."""
    kept = json.loads(gzip.decompress((HERE / release / "replies.json.gz").read_bytes()))
    return kept["token"], _upgraded(kept["replies"]) if release == "1.0.0" else kept["replies"]


def succeed(*arguments, env=None):
    done = trainvitals(*arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ask(folder, token, paths, env=None):
    code = _ASK.format(token=token, paths=list(paths))
    return json.loads(succeed("shell", "--no-imports", "-c", code, "--data-dir", folder, env=env))


def differences(old, new, where=""):
    """Where `new` does not say all that `old` did. It may say more."""
    if where.endswith(".checks") and isinstance(new, list):
        new = [check for check in new if check["kind"] in {each["kind"] for each in old}]
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, "<gone>"), f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif old != new:
        yield f"{where}: {str(old)[:80]} became {str(new)[:80]}"
