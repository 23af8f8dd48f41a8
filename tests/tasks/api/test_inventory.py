import pytest

from tasks.models import Cluster, Node, Team
from tests.rigs.people import api_of, person

pytestmark = pytest.mark.django_db


@pytest.fixture
def admin():
    Cluster.objects.create(name="default")
    return api_of(person("root", admin=True))


def test_a_node_goes_to_the_only_cluster_and_is_unique_there(admin):
    node = {"name": "ash", "addresses": ["127.0.0.2"], "project": "p", "tags": {"rack": "7"}}

    made = admin.post("/api/v1/nodes/", node)
    twin = admin.post("/api/v1/nodes/", node)
    Cluster.objects.create(name="west")
    elsewhere = admin.post("/api/v1/nodes/", node | {"cluster": "west"})

    assert made.json().items() >= (node | {"cluster": "default"}).items()
    assert (twin.status_code, list(twin.json())) == (400, ["name"])
    assert elsewhere.status_code == 201
    assert len(admin.get("/api/v1/nodes/?cluster=west").json()["results"]) == 1


def test_among_several_clusters_with_no_default_one_must_be_named(admin):
    Cluster.objects.update(name="east")
    Cluster.objects.create(name="west")

    assert "east, west" in admin.post("/api/v1/nodes/", {"name": "ash"}).json()["cluster"][0]


def test_a_node_that_tasks_ran_on_cannot_be_deleted(admin):
    admin.post("/api/v1/tasks/", {"name": "otter", "pods": [{"name": "w", "node": "ash"}]})

    assert admin.delete(f"/api/v1/nodes/{Node.objects.get().pk}/").status_code == 400


def test_a_member_reads_only_their_teams_and_the_nodes_of_their_tasks(admin):
    member = api_of(person("user-1", "vision"))
    for team, node in (("vision", "ash"), ("nlp", "elm")):
        admin.post(
            "/api/v1/tasks/", {"name": "t", "team": team, "pods": [{"name": "w", "node": node}]}
        )

    assert [each["name"] for each in member.get("/api/v1/nodes/").json()["results"]] == ["ash"]
    assert [each["name"] for each in member.get("/api/v1/teams/").json()["results"]] == ["vision"]
    assert member.get("/api/v1/teams/nlp/").status_code == 404
    assert member.patch("/api/v1/teams/vision/", {"granted_nodes": ["*"]}).status_code == 403
    assert Team.objects.get(name="vision").granted_nodes == []


@pytest.mark.parametrize(
    "wrong", [{"members": ["nobody"]}, {"granted_networks": ["10.0.0.1/8"]}, {"granted_nodes": "a"}]
)
def test_a_wrong_team_names_the_field(admin, wrong):
    reply = admin.post("/api/v1/teams/", {"name": "vision"} | wrong)

    assert (reply.status_code, list(reply.json())) == (400, list(wrong))
