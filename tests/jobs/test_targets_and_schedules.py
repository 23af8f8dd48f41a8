from datetime import UTC, datetime

import pytest
from django.utils import timezone
from rest_framework.test import APIClient

from jobs.background import advance_jobs
from jobs.models import Job
from jobs.schedules import next_run
from tasks.models import Cluster, Node, Pod, Task
from tests.rigs.fleet import enrolled


@pytest.fixture
def nodes(cluster):
    Node.objects.create(cluster=Cluster.objects.create(name="other"), name="gpu-01", project="nlp")
    Node.objects.create(cluster=cluster, name="gpu-20", status="removed")
    first = enrolled(cluster, "gpu-01", "gpu-02", project="nlp", tags={"fabric": "ib"})
    return first + enrolled(cluster, "gpu-10", "login", project="nlp")


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ({"nodes": ["gpu-01", "gpu-01"]}, "gpu-01"),
        ({"nodes": '\ufeffgpu-01,\r\n login\xa0;"gpu-10"\n'}, "gpu-01 gpu-10 login"),
        ({"nodes": ["gpu-[01-02, 10]"]}, "gpu-01 gpu-02 gpu-10"),
        ({"nodes": ["gpu-?0", "l*"]}, "gpu-10 login"),
        ({"tags": {"fabric": "ib"}}, "gpu-01 gpu-02"),
        ({"nodes": ["*2", "login"], "project": "nlp", "tags": {"fabric": "ib"}}, "gpu-02"),
    ],
)
def test_target_filters_intersect(jobs, nodes, targets, expected):
    assert sorted(jobs.statuses(jobs.start(targets=targets))) == expected.split()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"targets": {}}, "Choose nodes"),
        ({"targets": {"nodes": [], "project": "nlp"}}, "names no node"),
        ({"targets": {"tags": {}}}, "empty"),
        ({"targets": {"tag": {"fabric": "ib"}, "project": "nlp"}}, "no such field"),
        ({"targets": {"nodes": "gpu-[01-03],x*"}}, "matching: gpu-03, x*."),
        ({"targets": {"nodes": "gpu-[01"}}, "brackets"),
        ({"targets": {"project": "vision"}}, "No node matches"),
        ({"targets": {"task": 999}}, "no such task"),
        ({"shedule": {"at": "now+1h"}}, "no such field"),
        ({"schedule": {}}, "either at"),
        ({"schedule": {"at": "now-1h"}}, "has passed"),
        ({"schedule": {"cron": "* * * * * *"}}, "five fields"),
        ({"schedule": {"cron": "61 * * * *"}}, "minute"),
        ({"schedule": {"cron": "@daily", "timezone": "../x"}}, "no time zone"),
        ({"concurrency": 0}, "from 1"),
        ({"max_errors": "101%"}, "percentage"),
        ({"command": 10**30}, "no such command"),
        ({"parameters": {"x": 1}}, "No such parameter"),
        ({"keep_for_new_nodes": True}, "monitoring settings"),
    ],
)
def test_a_bad_job_is_refused_and_nothing_starts(jobs, nodes, change, problem):
    assert problem in str(jobs.start(**change, expect=400))
    assert not Job.objects.exists()


def test_the_preview_shows_a_tasks_present_nodes_and_what_runs_there(jobs, cluster, nodes):
    task, now = Task.objects.create(cluster=cluster, name="otter"), timezone.now()
    for name, ended in (("gpu-01", now), ("gpu-02", None)):
        node = cluster.nodes.get(name=name)
        Pod.objects.create(task=task, name=name, node=node, started_at=now, ended_at=ended)
    body = {"name": "x", "command": "verify-node", "targets": {"task": task.pk}}

    (row,) = jobs.post("jobs/preview/", body)["nodes"]

    assert (row["node"], row["tasks"]) == ("gpu-02", [{"id": task.pk, "name": "otter"}])
    assert not Job.objects.exists()


def test_sending_a_job_twice_with_one_key_runs_it_once(jobs, nodes):
    assert jobs.start(idempotency_key="a")["id"] == jobs.start(idempotency_key="a")["id"]


def test_a_job_set_for_a_time_fires_once_and_ends_as_its_firing_does(jobs, nodes, pass_time):
    job = jobs.start(nodes="gpu-01", schedule={"at": "now+1h"})
    pass_time(3500)
    assert (jobs.status(job), nodes[0].take()) == ("scheduled", None)

    pass_time(101)
    advance_jobs()
    nodes[0].work_off()

    (firing,) = jobs.get(f"jobs/?parent={job['id']}")["results"]
    assert firing["status"] == jobs.status(job) == "succeeded"
    assert jobs.statuses(job) == {"gpu-01": "succeeded"}


def test_a_time_that_the_console_slept_through_does_not_run_late(jobs, nodes, pass_time):
    job = jobs.start(nodes="gpu-01", schedule={"at": "now+1h"})

    pass_time(3 * 3600)

    assert (jobs.status(job), jobs.statuses(job)) == ("failed", {"gpu-01": "skipped"})


def test_each_cron_firing_looks_its_targets_up_and_none_overlap(jobs, cluster, nodes, pass_time):
    job = jobs.start(targets={"tags": {"rack": "a"}}, schedule={"cron": "* * * * *"})
    (ash,) = enrolled(cluster, "ash", tags={"rack": "a"})
    pass_time(60)
    assert ash.take()
    pass_time(60)
    ash.report()
    pass_time(60)
    jobs.post(f"jobs/{job['id']}/cancel/")
    pass_time(60)

    firings = reversed(jobs.get(f"jobs/?parent={job['id']}")["results"])
    assert [jobs.statuses(each)["ash"] for each in firings] == ["succeeded", "skipped", "pending"]
    assert jobs.status(job) == "cancelled"


def test_a_daily_job_runs_once_on_the_night_that_clocks_go_back():
    schedule = {"cron": "30 2 * * *", "timezone": "Europe/Paris"}

    first = next_run(schedule, datetime(2026, 10, 24, 12, tzinfo=UTC))

    assert first == datetime(2026, 10, 25, 0, 30, tzinfo=UTC)
    assert next_run(schedule, first) == datetime(2026, 10, 26, 1, 30, tzinfo=UTC)


def test_only_admins_reach_jobs_commands_and_agents(jobs, nodes, django_user_model):
    job, member = jobs.start()["id"], APIClient()
    member.force_login(django_user_model.objects.create_user("user-17"))
    lists = "jobs commands agents enrollment-tokens installations audit"
    paths = [f"/api/v1/{name}/" for name in lists.split()]
    paths += [f"/api/v1/jobs/{job}/{action}/" for action in ("cancel", "retry", "results")]
    paths += ["/api/v1/jobs/preview/", "/jobs/", "/jobs/new/review/", f"/jobs/{job}/cancel/"]
    paths += ["/commands/new/", "/agents/install/", "/agents/install/ssh/", "/audit/"]

    codes = {call(path).status_code for path in paths for call in (member.get, member.post)}

    assert codes == {403}
