import pytest

from tasks.models import Cluster
from tests.rigs.people import api_of, person, signed_in

pytestmark = pytest.mark.django_db

CLUSTERS = "/api/v1/clusters/"
WEST = {"name": "west", "prometheus_url": "http://user:hunter2@127.0.0.1:1", "banner": "Trial"}


def test_a_password_is_kept_and_never_shown():
    root = person("root", admin=True)
    admin = api_of(root)

    made = admin.post(CLUSTERS, WEST)
    renamed = admin.patch(f"{CLUSTERS}west/", {"name": "east"})
    page = signed_in(root).get(f"/settings/clusters/{made.json()['id']}/")

    assert Cluster.objects.get(name="east").prometheus_secrets == {"password": "hunter2"}
    for reply in (made, renamed, admin.get(CLUSTERS), page):
        assert reply.status_code < 300
        assert b"hunter2" not in reply.content


def test_a_member_learns_only_names_and_banners():
    api_of(person("root", admin=True)).post(CLUSTERS, WEST)

    (cluster,) = api_of(person("user-1")).get(CLUSTERS).json()["results"]

    assert cluster == {"id": Cluster.objects.get().pk, "name": "west", "banner": "Trial"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "two words"},
        {"prometheus_url": "file:///etc/hosts"},
        {"dialect": {"pod_label": 'a"}'}},
        {"dialect": {"colour": "red"}},
        {"dialect": {"matchers": {"a": "\0"}}},
        {"series_limit": 0},
    ],
)
def test_a_wrong_cluster_names_the_field(wrong):
    reply = api_of(person("root", admin=True)).post(CLUSTERS, {"name": "west"} | wrong)

    assert (reply.status_code, list(reply.json())) == (400, list(wrong))
