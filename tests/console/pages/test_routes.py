"""Every route, by every method, as each kind of caller who should get little or nothing."""

import re
from collections import defaultdict

import pytest
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver, resolve

from tests.console.pages import routes
from tests.console.pages.furnished import SECRET, furnish
from tests.rigs.people import api_of, bearer, person, signed_in

pytestmark = [pytest.mark.django_db, pytest.mark.slow]

WRITING = ("POST", "PUT", "PATCH", "DELETE")
# A token's last use, and the caller's own session, are no one else's data.
CHANGE = re.compile(
    r'(INSERT|UPDATE|DELETE) (?!"tasks_token" SET "last_used_at"|(INTO |FROM )?"django_session")'
)


@pytest.fixture
def console(history):
    return furnish(*history)


def patterns(entries):
    for entry in entries:
        yield from patterns(entry.url_patterns) if hasattr(entry, "url_patterns") else [entry]


def outcome(client, method, path):
    """What a request came to, in a word. Whatever it changed is taken back."""
    client.raise_request_exception = False
    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        reply = client.generic(method, path, "" if method == "GET" else "{}", "application/json")
        transaction.set_rollback(True)
    status, body = reply.status_code, reply.getvalue()
    if status == 401 or reply.get("Location", "").startswith("/sign-in/?next="):
        word = "unknown"
    else:
        word = {403: "forbidden", 404: "absent", 405: "no such method"}.get(status, "served")
    if status >= 500:
        return f"failed with {status}"
    if word != "served" and any(CHANGE.match(query["sql"]) for query in queries):
        return f"{word}, yet wrote"
    is_echo = word == "absent" and SECRET in path
    return f"{word}, with a secret" if SECRET.encode() in body and not is_echo else word


def surprises(client, console, table, expected, methods=("GET", *WRITING)):
    """The requests whose outcome is not one of those expected."""
    found = defaultdict(list)
    for path in routes.paths(table, console.ids):
        for method in methods:
            if (word := outcome(client, method, path)) not in (*expected, "no such method"):
                found[f"{path}: {word}"].append(method)
    return dict(found)


def test_the_walk_knows_every_route():
    ids = defaultdict(lambda: 1, work="0" * 32, batch="00000000-0000-0000-0000-000000000000")
    known = {
        resolve(path.partition("?")[0]).tried[-1][-1] for path in routes.ALL.format_map(ids).split()
    }

    unknown = [
        str(each.pattern) for each in patterns(get_resolver().url_patterns) if each not in known
    ]

    assert unknown == [], f"Say in routes.py whom these are for: {', '.join(unknown)}"


def test_an_anonymous_caller_gets_only_the_public_routes(console):
    private = routes.ALL.removeprefix(routes.PUBLIC)

    assert surprises(Client(), console, private, ["unknown"]) == {}
    assert surprises(Client(), console, routes.PUBLIC, ["served", "forbidden", "absent"]) == {}


def test_another_team_s_member_learns_and_changes_nothing(console):
    stranger = signed_in(person("user-2", "other"))
    staying = routes.PEOPLE.replace("/sign-out/", "")
    for_agents = routes.AGENTS + routes.NEW_AGENTS

    assert surprises(stranger, console, routes.TEAM, ["absent"], ["GET"]) == {}
    assert surprises(stranger, console, routes.TEAM + routes.ADMINS, ["absent", "forbidden"]) == {}
    assert surprises(stranger, console, staying, ["served"], ["GET"]) == {}
    assert surprises(stranger, console, staying, ["served", "forbidden"], WRITING) == {}
    assert surprises(stranger, console, for_agents, ["unknown"]) == {}


def test_an_admin_s_read_only_token_reads_everything_and_changes_nothing(console):
    reader = api_of(console.admin, scope="read")
    private = routes.ALL.removeprefix(routes.PUBLIC)
    readable = routes.PEOPLE + routes.TEAM + routes.ADMINS

    assert surprises(reader, console, private, ["forbidden", "unknown"], WRITING) == {}
    assert surprises(reader, console, readable, ["served", "served, with a secret"], ["GET"]) == {}


def test_an_agent_gets_only_its_own_routes(console):
    agent = bearer(console.agent.secret)
    others = routes.PEOPLE + routes.TEAM + routes.ADMINS + routes.NEW_AGENTS

    assert surprises(agent, console, others, ["forbidden", "unknown"]) == {}
    assert surprises(agent, console, routes.AGENTS, ["served"]) == {}


def test_the_team_gets_its_own_routes_and_not_the_admins(console):
    member = signed_in(console.member)

    assert (
        surprises(member, console, routes.TEAM, ["served", "served, with a secret"], ["GET"]) == {}
    )
    # Its own name, which holds the secret, is at the top of every page.
    refusals = [word + tail for word in ("forbidden", "absent") for tail in ("", ", with a secret")]
    assert surprises(member, console, routes.ADMINS, refusals) == {}
