"""Agents for tests of batch jobs: scripted ones that speak the protocol, and real ones."""

import hashlib
import json
import secrets
import subprocess
from pathlib import Path

from django.test import Client

from agent.commands.journal import Entry
from agent.commands.processes import helper_command
from tests.rigs import agent as agent_rig
from tests.rigs.processes import clean_environment, wait_until


class ScriptedAgent:
    """Makes exactly the calls that a test tells it to."""

    def __init__(self, node, commands="all", version="1.0.0", **settings):
        self.node, self.secret, self.claims = node, secrets.token_hex(), {}
        self.about = {"version": version, "commands": commands, "settings": settings}

    def call(self, route, body, token=None):
        headers = {"Authorization": f"Bearer {token or self.secret}"}
        return Client().post(f"/agent/v1/{route}", body, "application/json", headers=headers)

    def enroll(self, token, **more):
        digest = hashlib.sha256(self.secret.encode()).hexdigest()
        body = {"node": self.node, "digest": digest, "agent": self.about, **more}
        return self.call("enroll", body, token)

    def poll(self):
        return self.call("poll", {"agent": self.about, "holding": list(self.claims)}).json()

    def start(self, work_id, claim=None):
        claim = claim or self.claims.setdefault(work_id, secrets.token_hex(16))
        return self.call(f"work/{work_id}/start", {"claim": claim})

    def take(self):
        """Ask for work, and return its id if any was granted."""
        for work_id in self.poll()["offers"]:
            if (reply := self.start(work_id)).status_code == 200:
                self.work = reply.json()["work"]
                return work_id
            del self.claims[work_id]
        return None

    def report(self, status="succeeded", work_id=None, **fields):
        work_id = work_id or list(self.claims)[-1]
        body = {"claim": self.claims[work_id], "status": status, **fields}
        return self.call(f"work/{work_id}/report", body)

    def work_off(self, status="succeeded", **fields):
        assert self.take(), f"{self.node} was offered nothing."
        assert self.report(status, **fields).status_code == 200
        self.claims.clear()


def enrolled(cluster, *names, project="", tags=None, **about):
    from jobs.enrollment import issue_token  # The benchmark uses this module without Django.

    token = issue_token(cluster, project, tags)[1]
    agents = [ScriptedAgent(name, **about) for name in names]
    for each in agents:
        assert each.enroll(token).status_code == 200
    return agents


class Jobs:
    """The jobs API, through a test client or a `requests` session."""

    def __init__(self, session):
        self.session = session
        self.in_process = isinstance(session, Client)

    def get(self, path):
        reply = self.session.get(f"/api/v1/{path}")
        assert reply.status_code == 200, reply.content
        return reply.json()

    def post(self, path, body=None, expect=None):
        reply = self.session.post(
            f"/api/v1/{path}", **{"data" if self.in_process else "json": body}
        )
        assert reply.status_code in ([expect] if expect else [200, 201, 202]), reply.content
        return reply.json()

    def command(self, content, language="shell", **more):
        body = {"name": "script", "language": language, "content": content, **more}
        return self.post("commands/", body)["id"]

    def start(self, command="verify-node", nodes="*", expect=None, **more):
        body = {"name": "job", "command": command, "targets": {"nodes": nodes}, **more}
        return self.post("jobs/", body, expect)

    def status(self, job):
        return self.get(f"jobs/{job['id']}/")["status"]

    def results(self, job):
        return {row["node"]: row for row in self.get(f"jobs/{job['id']}/results/")["results"]}

    def statuses(self, job):
        return {node: row["status"] for node, row in self.results(job).items()}

    def finish(self, job):
        """Wait for a job to end, and return its results by node."""
        wait_until(lambda: self.status(job) != "running", "the job to end", every=0.2)
        return self.results(job)

    def run(self, *arguments, **more):
        return self.finish(self.start(*arguments, **more))


def real_agent(folder, node, console_url, token, *options, config=None):
    """An agent with one RDMA port, whose every file is in the folder. It is not started yet."""
    agent_rig.add_port(Path(folder) / "sys")
    return agent_rig.Agent(
        folder,
        config or agent_rig.settings(rdma=False),
        *("--console", console_url, *options),
        node=node,
        env={"TRAINVITALS_ENROLLMENT_TOKEN": token},
    )


def stand_in(folder, name, script):
    path = Path(folder) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def supervise(folder, work, wait=True, path="/usr/bin:/bin"):
    """Run work as an agent would, in a new entry under the folder."""
    entry = Entry(Path(folder) / secrets.token_hex(16))
    entry.folder.mkdir()
    work = {"node": "ash", "secrets": [], "values": {}, "timeout_seconds": 120, **work}
    supervisor = subprocess.Popen(
        helper_command("supervisor", str(entry.folder)),
        stdin=subprocess.PIPE,
        env=clean_environment(PATH=path),
    )
    with supervisor.stdin:
        supervisor.stdin.write(json.dumps(work).encode())
    if not wait:
        return entry, supervisor
    assert supervisor.wait(120) == 0
    return entry.read("result.json")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
