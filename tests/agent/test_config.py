import json

import pytest

from agent import config
from agent.cli import main
from agent.config import ConfigError, ConfigFile

RDMA, LIST = "PrometheusRdmaCounterCollectorEnabled", "PrometheusUserPasswordUrlList"
ENTRY = {"user": "user-17", "passwd": "sécret-1", "url": "http://127.0.0.1:9/workspaces/a"}
GOOD = json.dumps(
    {RDMA: True, "AnotherProgramsKey": 3, LIST: [ENTRY]}, indent=4, ensure_ascii=False
)


def parse(**document):
    return config.parse(json.dumps(document).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    read = config.parse(GOOD.replace("\n", newline).encode(encoding))

    assert (read.rdma_enabled, read.normal_enabled, read.warnings) == (True, False, ())
    assert [(each.user, each.passwd) for each in read.workspaces] == [("user-17", "sécret-1")]


@pytest.mark.parametrize(
    ("value", "meant"),
    [(1, True), ("true", True), ("True", True), ("1", True), (0, False), ("false", False)],
)
def test_a_switch_may_be_a_number_or_a_word(value, meant):
    assert parse(**{RDMA: value}).rdma_enabled is meant


@pytest.mark.parametrize("escape", ['"', '\\"'])
def test_the_list_may_be_a_json_string(escape):
    text = json.dumps([ENTRY]).replace('"', escape)

    assert parse(**{LIST: text}) == parse(**{LIST: [ENTRY]})


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("http://h:9090", "http://h:9090/api/v1/write"),
        (" http://h/workspaces/a/ ", "http://h/workspaces/a/api/v1/write"),
        ("http://h/workspaces/a/api/v1/write/", "http://h/workspaces/a/api/v1/write"),
        ("http://h/api/v1", "http://h/api/v1/write"),
        ("https://h/api/v1/push", "https://h/api/v1/push"),
        ("https://h/s/api/v1/write?api-version=1", "https://h/s/api/v1/write?api-version=1"),
        ("http://u:p%40ss@h", "http://h/api/v1/write"),
    ],
)
def test_a_url_works_with_or_without_its_write_path(given, used):
    assert parse(**{LIST: [{"url": given}]}).workspaces[0].url == used


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("true,", "true", "line 3: Expecting ','"),
        ("true", '"maybe"', f"line 2: {RDMA} must be true or false"),
        ('/a"', '/a",', "line 8: remove the comma before }"),
        ('"http://', '"', f"line 5: {LIST} entry 1 needs a url"),
        ('"passwd"', '"paswd"', "line 5: .* unknown key 'paswd'"),
        ('"user": "user-17",', "", "line 5: .* a passwd but no user"),
        ('"AnotherProgramsKey"', f'"{RDMA}"', "line 2: .* must be true or false"),
        ('"AnotherProgramsKey": 3', f'"{RDMA}": false', "line 3: .* is given twice"),
        ('"Another', '// "Another', "line 3: JSON allows no comments"),
        ("{\n", "```json\n{\n", "line 1: remove the ```"),
        ('"sécret-1"', "“sécret-1”", "line 7: use plain double quotes"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_without_the_password(old, new, message):
    with pytest.raises(ConfigError, match=message) as caught:
        config.parse(GOOD.replace(old, new).encode())

    assert "cret-1" not in str(caught.value)


def test_a_misspelt_key_is_pointed_out():
    (warning,) = parse(PrometheusRdmaCounterCollectorEnable=True).warnings

    assert f"did you mean {RDMA}" in warning


def test_settings_do_not_print_their_secrets():
    entries = [ENTRY, {"url": "https://h/write?key=k-2", "bearer_token": "t-3"}]
    read = parse(**{LIST: entries})

    shown = repr(read) + str([each.name for each in read.workspaces])

    assert not any(secret in shown for secret in ("cret-1", "k-2", "t-3"))


def test_the_last_good_settings_outlast_a_broken_edit_and_a_restart(tmp_path):
    path, copy = tmp_path / "conf_plugin.json", tmp_path / "copy"
    path.write_text(GOOD)
    watched = ConfigFile(path, copy)
    assert watched.refresh()
    path.write_text(GOOD[:-3])

    for each in (watched, ConfigFile(path, copy)):
        assert not each.refresh()
        assert each.config.rdma_enabled
        assert "line 10" in each.error
    assert copy.stat().st_mode & 0o777 == 0o600


def test_an_update_keeps_other_keys_and_refuses_a_bad_value(tmp_path):
    path = tmp_path / "conf_plugin.json"
    path.write_text(GOOD)

    config.update(path, {RDMA: 0})
    with pytest.raises(ConfigError):
        config.update(path, {LIST: "[{"})

    assert json.loads(path.read_text()) == {RDMA: 0, "AnotherProgramsKey": 3, LIST: [ENTRY]}
    assert path.stat().st_mode & 0o777 == 0o600


def test_check_says_what_a_file_means(tmp_path, capsys):
    (path := tmp_path / "conf_plugin.json").write_text(GOOD)

    assert main(["check", "--config", str(path)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Per-second RDMA: on",
        "Normal collector: off",
        "Workspace http://127.0.0.1:9/workspaces/a/api/v1/write (as user-17)",
    ]
