import hashlib
import shlex
import shutil
import subprocess

import pytest

from agent import VERSION, bundle
from jobs.distribution import install_script
from tests.rigs.agent import StandIn, bare_python, write_files
from tests.rigs.processes import clean_environment

UNIT = "etc/systemd/system/trainvitals-agent.service"


def answer(request, refused=()):
    if request.path.endswith(".pyz"):
        return 200, {}, bundle.build()
    if request.path.endswith(refused):
        return 401, {}, b'{"code": "unauthorized", "detail": "The console says no."}'
    return 200, {}, b'{"protocol": 1, "poll_seconds": 15, "offers": [], "cancel": []}'


@pytest.fixture
def console():
    with StandIn(answer) as server:
        yield server


@pytest.fixture
def install(tmp_path, console):
    write_files(tmp_path, {"bin/systemctl": f'#!/bin/sh\necho "$*" >> {tmp_path}/systemctl.log'})
    (tmp_path / "bin/systemctl").chmod(0o755)

    def install(*options, token="tv_secret", url=console.url):
        environment = clean_environment(
            PATH=f"{tmp_path}/bin:{bare_python().parent}:/usr/bin:/bin",
            TRAINVITALS_INSTALL_ROOT=tmp_path,
            TRAINVITALS_ENROLLMENT_TOKEN=token,
        )
        command = ["sh", "-s", "--", *options]
        return subprocess.run(
            command, input=install_script(url), env=environment, capture_output=True, text=True
        )

    return install


@pytest.mark.django_db
def test_anyone_can_fetch_the_agent_with_a_checksum_that_the_script_holds_too(client):
    digest = hashlib.sha256(client.get("/agent/trainvitals-agent.pyz").content).hexdigest()

    assert client.get("/agent/trainvitals-agent.pyz.sha256").text.split()[0] == digest
    assert f"sha256={digest}" in client.get("/agent/install.sh").text


def test_it_sets_up_a_unit_and_leaves_the_token_nowhere(tmp_path, install, console):
    done = install("--commands", "all", "--node", "ash")

    assert f"Installed trainvitals-agent {VERSION}" in done.stdout, done.stderr
    unit = (tmp_path / UNIT).read_text()
    command = shlex.split(unit.partition("ExecStart=")[2].splitlines()[0])
    assert command[-6:] == ["--node", "ash", "--console", console.url, "--commands", "all"]
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"tv_secret" in f.read_bytes()]
    for name in ("agent.env", "conf_plugin.json"):
        assert (tmp_path / "etc/trainvitals" / name).stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "systemctl.log").read_text().endswith("restart trainvitals-agent.service\n")
    if shutil.which("systemd-analyze"):
        verify = ["systemd-analyze", "verify", "--man=no", tmp_path / UNIT]
        checked = subprocess.run(verify, capture_output=True, text=True)
        assert "trainvitals-agent" not in checked.stderr


def test_installing_again_keeps_the_settings(tmp_path, install):
    install()
    earlier = "A=b c\nTRAINVITALS_ENROLLMENT_TOKEN=tv_old\n"
    write_files(tmp_path / "etc/trainvitals", {"conf_plugin.json": "{}", "agent.env": earlier})

    assert install(token="tv_new").returncode == 0
    assert (tmp_path / "etc/trainvitals/conf_plugin.json").read_text() == "{}"
    environment = (tmp_path / "etc/trainvitals/agent.env").read_text()
    assert environment == "A=b c\n"


def test_a_refused_enrolment_fails_it_with_the_reason(tmp_path, install, console):
    console.respond = lambda request: answer(request, "/enroll")

    done = install()

    assert (done.returncode, "The console says no." in done.stderr) == (1, True)
    assert not list((tmp_path / "usr/local/bin").iterdir())
    assert not (tmp_path / UNIT).exists()


def test_an_enrolled_node_needs_no_valid_token_and_a_revoked_one_a_new_one(install, console):
    install()
    console.respond = lambda request: answer(request, "/enroll")
    assert install().returncode == 0

    console.respond = lambda request: answer(request, "/poll")
    assert install().returncode == 1
    assert install(token="tv_new").returncode == 0
    assert console.seen[-1].path.endswith("/enroll")


def test_installing_again_keeps_the_options_that_are_not_given_anew(tmp_path, install):
    def options():
        return (tmp_path / UNIT).read_text().partition("ExecStart=")[2].splitlines()[0]

    install("--commands", "none", "--node", "ash", "--allow-http")
    first = options()

    assert install().returncode == 0
    assert options() == first
    install("--commands", "all")
    assert options() == first.replace("--commands none", "--commands all")


def test_a_download_that_does_not_match_installs_nothing(tmp_path, install, console):
    console.respond = lambda request: (200, {}, bundle.build() + b"!")

    assert "does not match its checksum" in install().stderr
    assert not list((tmp_path / "usr/local/bin").iterdir())
    assert not (tmp_path / UNIT).exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--node", "a b"], "--node may hold"),
        (["--commands", "some"], "none, builtin or all"),
        (["--node"], "needs a value"),
        (["--console", "http://127.0.0.2:1"], "--allow-http"),
    ],
)
def test_bad_options_are_refused_before_anything_is_done(install, console, options, message):
    done = install(*options)

    assert (done.returncode, message in done.stderr, console.seen) == (1, True, [])
