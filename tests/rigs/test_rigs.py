import os
import time

import pytest

from tests.rigs.browser import watched_page
from tests.rigs.processes import clean_environment, unavailable
from tests.rigs.prometheus import KINDS, Prometheus


@pytest.mark.parametrize("kind", KINDS)
def test_each_server_holds_its_history_and_later_writes(tmp_path, kind):
    then = int(time.time()) - 86400
    history = f'heat{{gpu="0"}} 71 {then}'
    with Prometheus(tmp_path, kind, history=history, basic_auth=("user-17", "pass")) as server:
        server.write([({"__name__": "heat", "gpu": "1"}, [(then - 30, 64)])])

        found = {row["metric"]["gpu"]: row["value"][1] for row in server.query("heat", at=then)}

    assert found == {"0": "71", "1": "64"}


@pytest.mark.parametrize(
    "script", ["console.error('broken')", "fetch('http://elsewhere.invalid/').catch(() => {})"]
)
def test_a_page_that_errs_or_calls_out_fails_its_test(browser, script):
    with pytest.raises(AssertionError, match=r"broken|another host"), watched_page(browser) as page:
        page.evaluate(script)


def test_a_missing_component_skips_but_fails_in_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="no mirror"):
        unavailable("no mirror")

    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="no mirror"):
        unavailable("no mirror")


def test_the_tests_settings_reach_no_other_process():
    assert not [name for name in os.environ if name.startswith("TRAINVITALS_")]
    assert "DJANGO_SETTINGS_MODULE" not in clean_environment()
