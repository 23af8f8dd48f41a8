"""Scripts are saved, prepared and then really run, by the agent's own supervisor."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rest_framework.exceptions import ValidationError

from jobs.commands import prepare_work, save_command
from jobs.models import Command
from tests.rigs.fleet import stand_in, supervise

# Each position prints "<", the value and ">".
SHELL_POSITIONS = r"""
show() { printf '%s\0' "$@" | od -An -v -tx1; }
show \<{{v}}\>
show "<{{v}}>"
show '<{{v}}>'
show '<'{{ v }}">"
x={{v}}; show "<$x>"
export y="<{{v}}>"; show "$y"
show "$(printf '%s' "<{{v}}>")"
show "$(case a in a) printf '%s' '<{{v}}>' ;; esac)"
show "$(cat <<END
<{{v}}>
END
)"
cat > file <<-END # it's a comment, with {{ignored}} and "
	<{{v}}>
	END
show "$(cat file)"
for item in '<{{v}}>'; do show "$item"; done
case "$x" in {{v}}) show "<$x>" ;; *) show unmatched ;; esac
if [ "x$x" = x{{v}} ]; then show "<$x>"; fi
sh -c 'printf "<%s>\0" "$1"' sh {{v}} | od -An -v -tx1
"""
BASH_POSITIONS = r"""
show $'\x3c{{v}}\x3e'
list=(a '<{{v}}>' "c"); show "${list[1]}"
show "$(cat <<< "<{{v}}>")"
show "$(cat <(printf '%s' '<{{v}}>'))"
[[ $x == {{v}} && -n "x" ]] && show "<$x>"
"""
PYTHON_POSITIONS = '''
import json  # {{ignored}}
def by_default(value={{v}}):
    return value
name = {{v}}
print(json.dumps([
    "<" + {{v}} + ">",
    '<{{v}}>',
    "<{{ v }}>",
    \'\'\'<{{v}}>\'\'\',
    """<{{v}}>""",
    r"<{{v}}>",
    "<" '{{v}}' """>""",
    b"<{{v}}>".decode(),
    f"<{name}>",
    "<%s>" % "{{v}}",
    "<" + by_default() + ">",
    *{"<{{v}}>": 1},
]))
'''
SYNTAX = ["'", '"', "'''", '"""', "\\", "\n", "\r", "`", "$(", ")", "${", "}", "{{v}}", "END", ";"]
TEXTS = st.lists(
    st.sampled_from([*SYNTAX, "%s", "*", " ", "\t", "#", "-n", "!"])
    | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6),
    max_size=12,
).map("".join)
EVERYTHING = " ".join(SYNTAX) + "\nEND\n$(echo ran) `echo ran` * 名\\"


def saved(language, content, *parameters):
    changes = {"name": "x", "language": language, "content": content, "parameters": parameters}
    return save_command(Command(), changes, "user-17")


def run(folder, command, path="/usr/bin:/bin", **values):
    return supervise(folder, prepare_work(command, values)[0], path=path)


@pytest.mark.parametrize(
    ("script", "count"),
    [(SHELL_POSITIONS + BASH_POSITIONS, 19), ("#!/bin/sh" + SHELL_POSITIONS, 14)],
    ids=["bash", "sh"],
)
def test_any_text_passes_through_each_shell_position_unchanged(db, tmp_path, script, count):
    command = saved("shell", script)

    @settings(max_examples=20)
    @given(TEXTS)
    @example(EVERYTHING)
    def check(text):
        result = run(tmp_path, command, v=text)
        assert (result["status"], result["stderr"]) == ("succeeded", "")
        assert bytes.fromhex(result["stdout"]).decode() == f"<{text}>\0" * count

    check()
    assert [parameter["name"] for parameter in command.parameters] == ["v"]


def test_any_text_passes_through_each_python_position_unchanged(db, tmp_path):
    command = saved("python", PYTHON_POSITIONS)

    @settings(max_examples=20)
    @given(TEXTS)
    @example(EVERYTHING)
    def check(text):
        result = run(tmp_path, command, v=text)
        assert json.loads(result["stdout"]) == [f"<{text}>"] * 12

    check()


@pytest.mark.parametrize("enable", [1, "1"])
def test_a_vendor_style_script_works_without_declarations(db, tmp_path, enable):
    stand_in(tmp_path / "bin", "systemctl", 'echo "systemctl $*"')
    script = (
        "\ufeff#!/usr/bin/python\r\n# -- coding: utf-8 --\r\nimport json, subprocess\r\n"
        "enable={{enable}}\r\nlisted='''{{user_password_url_list}}'''\r\n"
        "json.dump({'on': enable == 1, 'list': listed}, open({{path}}, 'w'))\r\n"
        "print(json.loads(listed)[0]['user'], json.loads(listed)[0]['passwd'], listed)\r\n"
        "subprocess.call(['systemctl', 'restart', 'x'])\r\n"
    )
    listed = json.dumps([{"user": "writer", "passwd": "p'''\\\"w", "url": "http://127.0.0.1"}])
    values = {"enable": enable, "user_password_url_list": listed}

    work, _ = prepare_work(saved("python", script), {**values, "path": str(tmp_path / "conf")})
    result = supervise(tmp_path, work, path=str(tmp_path / "bin"))

    assert json.loads((tmp_path / "conf").read_text()) == {"on": True, "list": listed}
    assert result["stdout"] == "writer ******** ********\nsystemctl restart x\n"


def test_a_bare_python_placeholder_has_its_type(db, tmp_path):
    command = saved(
        "python",
        "print(repr([-{{n}} ** 2, {{b}}, {{j}}, '{{j}}', {{absent}}]))",
        *({"name": n, "type": t} for n, t in (("n", "integer"), ("b", "boolean"), ("j", "json"))),
        {"name": "absent", "type": "integer", "required": False},
    )

    result = run(tmp_path, command, n="-3", b=0, j='{"a":  [null]}')

    assert result["stdout"] == repr([-9, False, {"a": [None]}, '{"a":  [null]}', None]) + "\n"


def test_a_traceback_quotes_the_script_and_masks_the_secret(db, tmp_path):
    result = run(tmp_path, saved("python", "\nint({{token}})"), token="it's\nsecret")

    assert "line 2" in result["stderr"]
    assert "int({{token}})" in result["stderr"]
    assert "secret" not in result["stderr"].splitlines()[-1]


@pytest.mark.parametrize(
    ("language", "script", "way_out"),
    [
        ("shell", "cat <<'END'\n{{v}}\nEND", "without quotes"),
        ("shell", "cat <<{{v}}\nx\n", "fixed word"),
        ("shell", "echo `echo {{v}}`", "$(…)"),
        ("shell", "echo ${x:-{{v}}}", "variable first"),
        ("shell", 'echo "\\{{v}}"', "backslash"),
        ("shell", "echo ${{v}}", "dollar"),
        ("shell", "echo $(( {{v}} + 1 ))", "integer"),
        ("shell", "(( x = {{v}} ))", "integer"),
        ("shell", "n={{v}}\nm=$n\necho $((m * 2))", "integer"),
        ("shell", "[[ {{v}} -gt 1 ]]", "integer"),
        ("shell", "a[{{v}}]=1", "integer"),
        ("shell", "i={{v}}; echo ${a[$i]}", "integer"),
        ("shell", "declare -i n; n={{v}}", "integer"),
        ("shell", "{{v}} --help", "Name the program"),
        ("shell", "if true; then A=1 sudo -u root timeout 5 {{v}}; fi", "Name the program"),
        ("shell", "source {{v}}", "Name the program"),
        ("shell", "eval echo {{v}}", "directly"),
        ("shell", 'x="echo {{v}}"; eval "$x"', "directly"),
        ("shell", 'eval "$(echo {{v}})"', "directly"),
        ("shell", "ssh host ls {{v}}", "pipe"),
        ("shell", "trap 'rm {{v}}' EXIT", "single quotes"),
        ("shell", "sudo /bin/bash -lc 'echo {{v}}'", "as an argument"),
        ("shell", "python3 -c \"print('{{v}}')\"", "as an argument"),
        ("shell", "python3 - <<END\nprint('{{v}}')\nEND", "as an argument"),
        ("shell", "echo {{v}} | base64 -d | sh", "as an argument"),
        ("shell", "sed -i 's/a/{{v}}/' file", "as data"),
        ("shell", "awk '{print \"{{v}}\"}'", "as data"),
        ("shell", 'printf "{{v}}\\n"', "printf '%s'"),
        ("shell", "read {{v}}", "fixed name"),
        ("shell", "export {{v}}=1", "fixed name"),
        ("shell", "echo '{{v}}", "never closed"),
        ("shell", "#!/usr/bin/python3\nprint('{{v}}')", "choose Python"),
        ("python", "print(f'{{v}}')", "variable first"),
        ("python", "import os\nos.{{v}}()", "getattr"),
        ("python", "x_{{v}} = 1", "whole value"),
        ("python", "print(1 {{v}} 2)", "not for code"),
        ("python", "eval('{{v}}')", "json.loads"),
        ("python", "import os\nc = 'ls {{v}}'\nos.system(c)", "list of arguments"),
        ("python", "subprocess.run('ls ' + {{v}}, shell=True)", "list of arguments"),
        ("python", "subprocess.run(['sh', '-c', 'ls {{v}}'])", "later argument"),
        ("python", "subprocess.run('ls {{v}}'.split())", "list out"),
        ("python", "subprocess.run([{{v}}])", "Name the program"),
        ("python", "print('{{v}} %d' % 1)", "argument of the format"),
    ],
)
def test_an_unsafe_spot_is_refused_with_the_way_out(db, language, script, way_out):
    with pytest.raises(ValidationError) as refusal:
        saved(language, script, {"name": "v", "type": "string"})

    (message,) = refusal.value.detail["content"]
    assert message.startswith("Line ")
    assert way_out in message
    assert not Command.objects.filter(slug="").exists()


@pytest.mark.parametrize(
    ("language", "script"),
    [
        ("shell", "systemctl restart ssh {{v}}"),
        ("shell", "sudo -u {{v}} timeout {{v}} ls"),
        ("shell", "/opt/{{v}}/bin/tool; . /opt/{{v}}/env.sh"),
        ("shell", "n=$(wc -l < {{v}}); echo $((n + 1))"),
        ("shell", "x={{v}}; trap 'rm \"$x\"' EXIT; [ {{v}} -eq 1 ]; echo ${x:-a} ${#x}"),
        ("shell", "sed -i s/a/b/ {{v}}; jq --arg a {{v}} . file; python3 tool.py {{v}}"),
        ("shell", "docker inspect -f '{{.State}}' {{v}}; echo `date` $$ $# ${x%%/*}"),
        ("shell", "for ((i = 0; i < 3; i++)); do f() { echo {{v}}; }; done &> log"),
        ("python", "os.system('ls ' + shlex.quote({{v}})); re.compile({{v}}); print({{1: 2}})"),
        ("python", "subprocess.run(['sh', '-c', 'ls \"$1\"', 'sh', {{v}}], shell=False)"),
    ],
)
def test_ordinary_scripts_are_not_refused(db, language, script):
    assert [parameter["type"] for parameter in saved(language, script).parameters] == ["string"]


def test_an_integer_may_stand_in_arithmetic(db, tmp_path):
    command = saved("shell", "echo $(( {{n}} * 2 )); sh -c 'echo {{n}}'")

    assert run(tmp_path, command, n=-4)["stdout"] == "-8\n-4\n"
    with pytest.raises(ValidationError, match="whole number"):
        prepare_work(command, {"n": "a[$(true)]"})


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*SYNTAX, "<<", " ", "((", "[[", "]]", "a=(", "case", "|", "$'"])))
def test_no_script_breaks_the_checker(pieces):
    from jobs.scripts import ScriptError, read_script

    for language in ("shell", "python"):
        try:
            names = read_script(language, "".join(pieces)).names
        except ScriptError as error:
            names = [] if str(error).startswith("Line ") else None
        assert names in ([], ["v"])
