import socket
import sys

import pytest

from console.errors import StartError
from console.local.children import Child
from console.local.folder import DataFolder
from console.local.supervisor import Supervisor
from tests.rigs.console import trainvitals
from tests.rigs.processes import free_port


def failure(*arguments, **env):
    done = trainvitals(*arguments, env=env)
    assert done.returncode in (1, 2)
    assert "Traceback" not in done.stderr
    return done.stderr


def up(tmp_path, *options, **env):
    return failure("up", "--data-dir", tmp_path / "data", "--port", free_port(), *options, **env)


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]

        assert f"Port {port} is already in use" in up(tmp_path, "--port", port)


def test_a_failed_download_says_what_to_do_instead(tmp_path):
    message = up(
        tmp_path,
        PATH=tmp_path,
        XDG_CACHE_HOME=tmp_path,
        TRAINVITALS_CONDA_CHANNEL=(tmp_path / "no-channel").as_uri(),
    )

    assert "Could not download redis-server" in message
    assert "Put redis-server on PATH" in message


def test_a_child_that_cannot_start_is_quoted(tmp_path):
    program = tmp_path / "redis-server"
    program.write_text("#!/bin/sh\necho out of memory\nexit 3\n")
    program.chmod(0o755)

    message = up(tmp_path, PATH=tmp_path)

    assert "redis exited with status 3" in message
    assert "out of memory" in message


def test_a_child_that_keeps_dying_stops_everything(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    said = []
    supervisor = Supervisor(DataFolder(tmp_path), said.append)
    supervisor.start(Child("flaky", ["sh", "-c", "echo disk full; exit 7"], tmp_path / "log"))

    with pytest.raises(StartError, match=r"(?s)flaky died 5 times.*status 7.*disk full"):
        supervisor.watch()
    assert len(said) == 4


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--prometheus", "localhost:9090"], "must start with http:// or https://"),
        (["--port", "80000"], "from 1 to 65535"),
        (["--data-dir", sys.executable], "for data"),
        (["--data-dir"], "--data-dir needs a folder"),
    ],
)
def test_a_bad_option_is_explained(tmp_path, options, complaint):
    assert complaint in up(tmp_path, *options)


def test_a_command_on_a_mistyped_folder_says_so_and_makes_nothing(tmp_path):
    assert "no console's data in" in failure("doctor", f"--data-dir={tmp_path / 'dtaa'}")
    assert not list(tmp_path.iterdir())


def test_a_second_machine_does_not_open_a_running_consoles_database(tmp_path):
    folder = DataFolder(tmp_path)
    folder.database.touch()
    with folder.occupied():
        assert not folder.in_use_elsewhere
        folder.remember(machine="login-2")

        assert "on another machine" in failure("sync", "--data-dir", tmp_path)
    assert not folder.in_use_elsewhere


def test_the_slurm_reporter_needs_no_data_folder(tmp_path):
    console = f"http://127.0.0.1:{free_port()}"

    message = failure("sync", "--slurm", "--console", console, HOME=tmp_path, PATH=tmp_path)

    assert "TRAINVITALS_TOKEN" in message
    assert not list(tmp_path.iterdir())
