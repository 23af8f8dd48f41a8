import io
import time
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone

from console.accounts import limits
from console.accounts.links import sign_in_link
from tasks.models import Cluster, Token
from tests.rigs.people import api_of, bearer, person, signed_in

pytestmark = pytest.mark.django_db

PASSWORD = "a long enough phrase"


@pytest.fixture
def clock(monkeypatch):
    """The limits' clock, stopped, so that no window ends in the middle of a test."""

    class Clock:
        now = time.time()

        def time(self):
            return self.now

    monkeypatch.setattr(limits, "time", stopped := Clock())
    return stopped


def is_signed_in(client):
    return client.get("/tasks/").status_code == 200


def attempt(password, address="127.0.0.1", **more):
    form = {"username": "user-17", "password": password}
    return Client().post("/sign-in/", form, REMOTE_ADDR=address, **more)


def test_a_link_signs_in_once():
    link, first, second = sign_in_link(person("user-17")), Client(), Client()

    second.head(link)
    first.get(link)

    assert second.get(link).status_code == 403
    assert (is_signed_in(first), is_signed_in(second)) == (True, False)


def test_neither_an_old_link_nor_an_api_token_signs_in(client):
    user = person("user-17")
    link = sign_in_link(user)
    Token.objects.update(expires_at=timezone.now() - timedelta(seconds=1))

    client.get(link)
    client.get("/sign-in/link/", {"token": Token.issue(user=user)[1]})

    assert not is_signed_in(client)


def test_the_command_makes_an_admin_only_when_asked(client):
    with pytest.raises(CommandError, match="--admin"):
        call_command("sign_in", "user-17")
    call_command("sign_in", "user-17", "--admin", stdout=(printed := io.StringIO()))

    client.get(printed.getvalue().strip())

    assert client.get("/settings/members/").status_code == 200
    assert not User.objects.get().has_usable_password()


def test_a_link_replaces_a_forgotten_password_but_a_session_does_not(client):
    user = User.objects.create_user("user-17", password="forgotten long ago")
    form = {"new_password1": PASSWORD, "new_password2": PASSWORD}

    signed_in(user).post("/settings/account/", form)
    assert attempt(PASSWORD).status_code == 200
    client.get(sign_in_link(user))
    client.post("/settings/account/", form)

    assert attempt(PASSWORD).status_code == 302


def test_guessing_stops_after_five_without_locking_the_owner_out(clock):
    User.objects.create_user("user-17", password=PASSWORD)

    guesses = [attempt("wrong", HTTP_X_FORWARDED_FOR=f"127.0.1.{n}") for n in range(5)]
    blocked = attempt(PASSWORD)

    assert [reply.status_code for reply in guesses] == [200] * 5
    assert (blocked.status_code, 0 < int(blocked["Retry-After"]) <= 900) == (429, True)
    assert attempt(PASSWORD, "127.0.0.2").status_code == 302
    clock.now += 900
    assert attempt(PASSWORD).status_code == 302


def test_guessing_from_many_addresses_stops_too(clock):
    codes = [attempt("wrong", f"127.0.1.{n}").status_code for n in range(51)]

    assert codes == [200] * 50 + [429]


def test_passwords_can_be_turned_off(monkeypatch):
    User.objects.create_user("user-17", password=PASSWORD)
    monkeypatch.setenv("TRAINVITALS_PASSWORD_SIGN_IN", "false")

    assert attempt(PASSWORD).status_code == 200


def test_the_request_limit_is_per_person_across_their_tokens(monkeypatch, clock):
    monkeypatch.setenv("TRAINVITALS_REQUESTS_PER_MINUTE", "2")
    user = person("user-17")

    replies = [each.get("/api/v1/teams/") for each in (api_of(user), signed_in(user), api_of(user))]
    strangers = [bearer(f"guess-{n}").get("/api/v1/teams/").status_code for n in range(3)]

    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert "2 requests a minute" in replies[2].json()["detail"]
    assert strangers == [401, 401, 429]
    assert api_of(person("user-18")).get("/api/v1/teams/").status_code == 200


def test_ten_monitoring_tabs_that_refresh_every_five_seconds_are_within_the_limit(clock, rf):
    request = rf.get("/")
    request.user = person("user-17")
    middleware = limits.limit_requests(lambda request: "served")

    assert {middleware(request) for _ in range(10 * 35 * 12)} == {"served"}


def test_a_page_that_lost_its_session_goes_to_sign_in_as_a_whole(client):
    reply = client.get("/tasks/1/facts/", HTTP_HX_CURRENT_URL="http://testserver/tasks/1/?a=b")

    assert reply["HX-Redirect"] == "/sign-in/?next=/tasks/1/%3Fa%3Db"


def test_every_kind_of_page_has_the_banner_and_a_strict_policy(client):
    Cluster.objects.create(name="default", banner="Simulated data")
    member = signed_in(person("user-17"))

    for reply in (client.get("/sign-in/"), member.get("/tasks/"), member.get("/nothing/")):
        assert b"Simulated data" in reply.content
        assert "script-src 'self'" in reply["Content-Security-Policy"].split("; ")
