"""What holds for every route of the API."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from tasks.models import Cluster, Task, Token
from tests.rigs.people import api_of, bearer, person, signed_in

pytestmark = pytest.mark.django_db

TASKS = "/api/v1/tasks/"


@pytest.fixture
def root():
    Cluster.objects.create(name="default")
    return person("root", admin=True)


def test_only_a_live_token_of_an_enabled_account_is_let_in(root):
    past = timezone.now() - timedelta(seconds=1)
    disabled = person("user-1")
    disabled.is_active = False
    disabled.save()
    refused = [Client(), bearer("wrong"), api_of(disabled), api_of(None)]
    refused += [api_of(root, expires_at=past), api_of(root, revoked_at=past)]

    assert [client.get(TASKS).status_code for client in refused] == [401] * 6
    assert api_of(root).get(TASKS).status_code == signed_in(root).get(TASKS).status_code == 200


@pytest.mark.parametrize("scope", sorted(set(Token.Scope.values) - {"full", "read"}))
def test_a_program_s_token_does_not_act_as_the_admin_who_made_it(root, scope):
    client = api_of(root, scope=scope)

    assert (client.get(TASKS).status_code, client.get("/tasks/").status_code) == (403, 302)


def test_a_browser_session_needs_its_csrf_token_to_write(root):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(root)

    assert browser.post(TASKS, {"name": "x"}, content_type="application/json").status_code == 403


def test_an_oversized_body_gets_413_with_the_limit(root):
    reply = api_of(root).post(TASKS, {"name": "x" * 5 * 2**20})

    assert (reply.status_code, "4194304 bytes" in reply.json()["detail"]) == (413, True)


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"\xff", b'{"name": NaN}', b'{"name": "\\ud800"}', b"[" * 900 + b"]" * 900],
)
def test_an_unreadable_body_gets_400(root, body):
    reply = api_of(root).post(TASKS, body, content_type="application/json")

    assert (reply.status_code, Task.objects.count()) == (400, 0)


def test_a_post_without_the_final_slash_is_redirected_as_a_post(root):
    reply = api_of(root).post(TASKS.rstrip("/"), {"name": "otter"})

    assert (reply.status_code, reply["Location"]) == (308, TASKS)


def test_odd_addresses_get_json_errors(root):
    client = api_of(root)

    assert list(client.get(f"{TASKS}?name=%00").json()) == ["name"]
    for path in (f"{TASKS}{'9' * 30}/", "/api/v1/nodes/x/", "/api/v1/nothing/"):
        reply = client.get(path)
        assert (reply.status_code, list(reply.json())) == (404, ["detail"])


def test_the_schema_is_valid_and_has_no_warning(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")

    assert "/api/v1/tasks/{id}/pods/:" in (tmp_path / "schema.yaml").read_text()
