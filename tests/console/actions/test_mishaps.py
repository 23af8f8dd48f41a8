import errno
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, connections
from django.test import Client

from tasks.models import Task, Token
from tests.console.actions.conftest import Site
from tests.rigs.people import signed_in


@pytest.mark.parametrize(
    ("path", "fields", "made"),
    [
        ("/tasks/new/", {"name": "otter"}, Task.objects),
        ("/settings/tokens/", {"name": "a", "scope": "read"}, Token.objects.filter(name="a")),
        (
            "/agents/install/",
            {"commands": "all", "cluster": "default", "expires_in_seconds": 3600},
            Token.objects.filter(scope="enrollment"),
        ),
    ],
)
def test_a_double_click_acts_once_and_shows_the_same_answer(
    transactional_db, redis_url, path, fields, made
):
    cookies = signed_in(Site().boss).cookies

    def click(drawing):
        browser = Client()
        browser.cookies.update(cookies)
        try:
            return browser.post(path, fields | {"csrfmiddlewaretoken": drawing})
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(click, "aa")
    assert (made.count(), first.content, first.headers) == (1, second.content, second.headers)
    assert (path == "/tasks/new/") != bool(re.search(r"tv_\w", second.text))

    click("another")
    assert made.count() == 2


def test_a_full_database_says_so(transactional_db):
    site = Site()
    if connection.vendor != "sqlite":
        pytest.skip("Only SQLite can be told to be full.")
    site.admin.raise_request_exception = False
    pods = [{"name": f"{n:0200}"} for n in range(2000)]
    with connection.cursor() as cursor:
        cursor.execute("VACUUM")  # Earlier tests leave free pages.
        cursor.execute("PRAGMA max_page_count = 1")
        try:
            reply = site.admin.post("/api/v1/tasks/", {"name": "otter", "pods": pods})
        finally:
            connection.connection.execute("PRAGMA max_page_count = 4294967294")

    assert (reply.status_code, "disk is full" in reply.json()["detail"]) == (503, True)


def test_a_full_folder_says_so_on_a_page(site, monkeypatch):
    def write(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("console.pages.task_list.render", write)
    browser = signed_in(site.mia)
    browser.raise_request_exception = False

    assert "disk is full" in browser.get("/tasks/").text
