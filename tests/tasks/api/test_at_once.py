"""Two requests for one name, each of which passes validation before the other saves."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from rest_framework.serializers import ModelSerializer

from tasks.models import Cluster, Node, Team
from tests.rigs.people import api_of, person

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def at_once(monkeypatch):
    Cluster.objects.create(name="default")
    admin = person("root", admin=True)
    both_checked, is_valid = threading.Barrier(2, timeout=60), ModelSerializer.is_valid

    def then_wait(self, **options):
        valid = is_valid(self, **options)
        both_checked.wait()
        return valid

    monkeypatch.setattr(ModelSerializer, "is_valid", then_wait)

    def send(method, paths, body):
        def one(client, path):
            try:
                return getattr(client, method)(f"/api/v1/{path}/", body)
            finally:
                connections.close_all()

        with ThreadPoolExecutor(2) as pool:
            replies = pool.map(one, [api_of(admin), api_of(admin)], paths)
        return sorted(replies, key=lambda reply: reply.status_code)

    return send


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("nodes", {"name": "ash"}),
        ("teams", {"name": "vision"}),
        ("clusters", {"name": "west"}),
        ("members", {"username": "user-17"}),
    ],
)
def test_the_second_to_create_a_name_is_told_that_it_is_taken(at_once, route, body):
    first, second = at_once("post", [route, route], body)

    assert (first.status_code, second.status_code, list(second.json())) == (201, 400, list(body))


def test_so_is_the_second_to_rename(at_once):
    Team.objects.bulk_create([Team(name="a"), Team(name="b")])

    first, second = at_once("patch", ["teams/a", "teams/b"], {"name": "c"})

    assert (first.status_code, second.status_code, list(second.json())) == (200, 400, ["name"])


def test_two_tasks_share_the_new_team_and_node_that_both_name(at_once):
    task = {"name": "otter", "team": "vision", "pods": [{"name": "w", "node": "ash"}]}

    replies = at_once("post", ["tasks", "tasks"], task)

    assert [reply.status_code for reply in replies] == [201, 201]
    assert (Team.objects.count(), Node.objects.count()) == (1, 1)


def test_one_external_id_posted_twice_is_one_task(at_once):
    first, second = at_once("post", ["tasks", "tasks"], {"name": "otter", "external_id": "42"})

    assert first.json()["id"] == second.json()["id"]
