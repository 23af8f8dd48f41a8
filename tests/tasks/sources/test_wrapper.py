"""What `trainvitals-agent run` sends, and what becomes of it."""

import time

import pytest
from django.contrib.auth.models import User
from django.test import Client

from tasks.models import Cluster, Task, Team
from tasks.reporting import TaskReport, report


class Wrapper:
    def __init__(self, username, **said):
        self.client = Client()
        self.client.force_login(User.objects.get(username=username))
        own = {"external_id": "run-1", "name": "train", "pod": "ash", "node": "ash"}
        self.said = own | {"started_at": int(time.time()) - 60} | said

    def beat(self, **more):
        reply = self.client.post("/api/v1/runs/", self.said | more, "application/json")
        if reply.status_code == 200:
            self.said["task_id"] = reply.json()["id"]
        return reply.status_code


@pytest.fixture(autouse=True)
def cluster(db):
    cluster = Cluster.objects.create(name="default")
    cluster.nodes.create(name="ash")
    User.objects.create(username="admin", is_superuser=True)
    for team, names in {"vision": ["user-17", "user-18"], "nlp": ["user-19"]}.items():
        people = [User.objects.create(username=name) for name in names]
        Team.objects.create(name=team, granted_nodes=["ash"]).members.add(*people)
    return cluster


@pytest.mark.parametrize(("who", "said"), [("user-17", {}), ("admin", {"team": "vision"})])
@pytest.mark.parametrize("edit", [{"user": "user-18"}, {"team": "nlp"}, {"name": "My run"}])
def test_an_edit_outlasts_the_heartbeats_and_the_outcome_still_arrives(cluster, who, said, edit):
    wrapper = Wrapper(who, **said)
    wrapper.beat()
    report(cluster, TaskReport(**edit), task=Task.objects.get())

    assert wrapper.beat() == 200
    assert wrapper.beat(status="succeeded", ended_at=int(time.time())) == 200

    task = Task.objects.get()
    found = {"name": task.name, "team": task.team.name, "user": task.user}
    assert found == {"name": "train", "team": "vision", "user": who} | edit
    assert task.status == "succeeded"


def test_a_colleague_joins_a_task_without_taking_it_over():
    Wrapper("user-17").beat()

    assert Wrapper("user-18", pod="ash-1").beat() == 200

    task = Task.objects.get()
    assert (task.user, task.pods.count()) == ("user-17", 2)


def test_another_team_cannot_join_a_task_whatever_id_it_gives():
    theirs, own = Wrapper("user-17"), Wrapper("user-19", external_id="run-2")
    theirs.beat()
    own.beat()
    stranger = Wrapper("user-19", pod="ash-1")

    assert stranger.beat() == 400
    assert stranger.beat(task_id=own.said["task_id"]) == 400
    assert stranger.beat(task_id=theirs.said["task_id"]) == 410
    assert Task.objects.get(external_id="run-1").pods.count() == 1


def test_a_deleted_task_is_not_made_again_by_its_heartbeat():
    wrapper = Wrapper("user-17")
    wrapper.beat()
    Task.objects.all().delete()

    assert wrapper.beat() == 410
    assert not Task.objects.exists()
