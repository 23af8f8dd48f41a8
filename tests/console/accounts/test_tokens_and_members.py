import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from tasks.models import Cluster, Team, Token
from tests.rigs.people import api_of, bearer, person, signed_in

pytestmark = pytest.mark.django_db

TOKENS = "/api/v1/tokens/"


def test_a_token_made_on_the_page_is_shown_once_reads_only_and_can_be_revoked():
    browser = signed_in(person("user-17"))

    page = browser.post(
        "/settings/tokens/", {"name": "ci", "scope": "read", "expires_at": "now+7d"}
    )

    secret, token = re.search(r"tv_[\w-]+", page.text)[0], Token.objects.get()
    assert secret not in browser.get("/settings/tokens/").text + str(vars(token))
    assert (token.expires_at - timezone.now()).days == 6
    assert bearer(secret).get("/api/v1/tasks/").status_code == 200
    assert bearer(secret).post("/api/v1/tasks/", {"name": "x"}).status_code == 403
    browser.post(f"/settings/tokens/{token.pk}/revoke/")
    assert bearer(secret).get("/api/v1/tasks/").status_code == 401


@pytest.mark.parametrize("wish", [{"scope": "reporter"}, {"scope": "agent"}, {"user": "root"}])
def test_a_member_makes_only_their_own_personal_tokens(wish):
    Cluster.objects.create(name="default")
    person("root", admin=True)

    reply = api_of(person("user-17")).post(TOKENS, {"name": "x"} | wish)

    assert (reply.status_code, list(reply.json())) == (400, list(wish))


def test_a_reporter_s_token_belongs_to_a_cluster_and_to_no_person():
    Cluster.objects.create(name="default")

    reply = api_of(person("root", admin=True)).post(TOKENS, {"name": "x", "scope": "reporter"})

    token = Token.find(reply.json()["token"])
    assert (token.cluster.name, token.user) == ("default", None)


def test_a_token_cannot_make_one_that_outlives_it():
    end = timezone.now() + timedelta(hours=1)

    reply = api_of(person("user-17"), expires_at=end).post(TOKENS, {"name": "for ever"})

    assert Token.find(reply.json()["token"]).expires_at == end


def test_an_admin_adds_a_member_who_gets_in_by_link_until_disabled(client):
    admin = signed_in(person("root", admin=True))
    Team.objects.create(name="vision")
    form = {"username": "user-17", "teams": ["vision"]}

    page = admin.post("/settings/members/new/", form | {"is_active": "on"}).url
    client.get(re.search(r"/sign-in/link/[^<]+", admin.post(f"{page}link/").text)[0])
    user = User.objects.get(username="user-17")
    script = api_of(user)

    assert client.get("/api/v1/teams/").json()["results"][0]["members"] == ["user-17"]
    admin.post(page, form)
    assert (
        client.get("/api/v1/teams/").status_code == script.get("/api/v1/teams/").status_code == 401
    )


def test_an_admin_cannot_lock_themselves_out():
    root = person("root", admin=True)

    for field in ("is_admin", "is_active"):
        assert list(api_of(root).patch(f"/api/v1/members/{root.pk}/", {field: False}).json()) == [
            field
        ]


def test_the_team_form_takes_lines_and_keeps_what_was_typed_after_a_mistake():
    admin = signed_in(person("root", admin=True))
    form = {"name": "vision", "members": "root", "granted_nodes": "\ufeffa-*\r\n\r\nb, c"}

    wrong = admin.post("/settings/teams/new/", form | {"granted_networks": "ten"})
    admin.post("/settings/teams/new/", form)

    assert "10.4.0.0/16." in wrong.context["form"].errors["granted_networks"][0]
    assert "b, c" in wrong.text
    assert Team.objects.get().granted_nodes == ["a-*", "b", "c"]
