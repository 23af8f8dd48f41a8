"""Placeholders in shell: each becomes a quoted environment variable."""

import itertools
import re
from collections.abc import Iterator

from jobs.scripts.placeholders import PLACEHOLDER, Hazard, Script, ScriptError, Spot, first, spread
from jobs.scripts.shell_syntax import HOLE, Scanner, Simple, Word

_SHEBANG = re.compile(r"#! *(\S*/env +)?(\S*/)?(ba|da|a)?sh( .*)?")
_ASSIGNMENT = re.compile(r"(\w+)(\[[^\]]*\])?\+?=")
_DECLARERS = {"export", "declare", "local", "readonly", "typeset"}
_NAME_TAKERS = {"read", "unset", "mapfile", "readarray"}
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_EVALUATORS = {"eval", "trap", "alias", "watch", "parallel", "ssh", "pdsh", "clush"}
_INTERPRETER = re.compile(r"(ba|da|z|k|a|c|tc)?sh|su|runuser|python[\d.]*|perl|ruby|node|php|at")
_FILTER = re.compile(r"[gm]?awk|sed|jq")
# Programs that run another, with how many operands come before its name.
_WRAPPERS = {
    **dict.fromkeys(("sudo", "doas", "env", "nohup", "exec", "command", "builtin", "nice"), 0),
    **dict.fromkeys(("ionice", "setsid", "stdbuf", "xargs", "numactl", "systemd-run"), 0),
    **dict.fromkeys(("nsenter", "srun", "mpirun"), 0),
    **dict.fromkeys(("timeout", "taskset", "chroot", "flock"), 1),
}
_LAUNCHERS = {*_WRAPPERS, "find", "docker", "podman", "kubectl", "apptainer", "singularity"}

_ARITHMETIC = "is evaluated as arithmetic, which can run commands. Make it an integer parameter."
_PROGRAM = "names the program to run. Name the program in the script."
_VARIABLE_NAME = "names a variable, which can run commands. Use a fixed name."

Risk = tuple[Word, str]


def read(content: str) -> Script:
    first_line = content.partition("\n")[0]
    if first_line.startswith("#!") and (
        not _SHEBANG.fullmatch(first_line) or PLACEHOLDER.search(first_line)
    ):
        raise ScriptError(
            "Line 1: a shell command runs under sh or bash. For a Python script, choose Python."
        )
    if not PLACEHOLDER.search(content):
        return Script(content)
    scanner = Scanner(content)
    scanner.scan()
    text = content
    for start, end, replacement in sorted(scanner.edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    reach = spread([flow for command in scanner.commands for flow in _flows(command)])
    hazards = [
        Hazard(spot, reason, needs_integer=reason == _ARITHMETIC)
        for word, reason in _risks(scanner)
        for spot in first(word.spots.union(*(reach.get(name, ()) for name in word.variables)))
    ]
    numeric = {hazard.spot.name for hazard in hazards if hazard.needs_integer}
    return Script(text, scanner.references, hazards, numeric)


def _split(command: Simple) -> tuple[list[Word], list[Word]]:
    """Separate a command's assignments from the rest of it."""
    words = command.proper
    count = next((i for i, w in enumerate(words) if not _ASSIGNMENT.match(w.text)), len(words))
    assignments, rest = words[:count], words[count:]
    if rest and rest[0].text in _DECLARERS:
        assignments += [word for word in rest if _ASSIGNMENT.match(word.text)]
    return assignments, rest


def _assigned(word: Word) -> str:
    return re.split(r"\W", word.text)[0]


def _input(command: Simple) -> Word:
    given = command.piped_from.printed() if command.piped_from else Word()
    given.absorb(command.here)
    return given


def _flows(command: Simple) -> Iterator[tuple[str, set[Spot], set[str]]]:
    assignments, words = _split(command)
    for word in assignments:
        yield _assigned(word), word.spots, word.variables
    if len(words) > 3 and words[0].text == "for":
        yield from ((words[1].text, word.spots, word.variables) for word in words[3:])
    if words and words[0].text in _NAME_TAKERS:
        given = _input(command)
        yield from ((word.text, given.spots, given.variables) for word in words[1:])


def _risks(scanner: Scanner) -> Iterator[Risk]:
    yield from ((word, _ARITHMETIC) for word in scanner.arithmetic)
    yield from ((word, "follows >& or <&. Write >FILE 2>&1.") for word in scanner.descriptors)
    commands = [(command, *_split(command)) for command in scanner.commands]
    integers = {
        _assigned(word)
        for _, _, words in commands
        if words and words[0].text in _DECLARERS and _has_option(words, "i")
        for word in words[1:]
    }
    for command, assignments, words in commands:
        for word in assignments:
            if _assigned(word) in integers or re.match(rf"\w+\[[^\]]*{HOLE}", word.text):
                yield word, _ARITHMETIC
        if words:
            yield from _program_risks(words)
            starts = range(len(words) if _program(words[0]) in _LAUNCHERS else 1)
            for start in starts:
                yield from _builtin_risks(words[start:])
                yield from _interpreter_risks(words[start:], command)


def _program(word: Word) -> str:
    return word.text.rpartition("/")[2]


def _has_option(words: list[Word], letters: str) -> bool:
    return any(re.fullmatch(rf"-\w*[{letters}]\w*", word.text) for word in words)


def _operands(words: list[Word], valued: str) -> list[Word]:
    """The arguments that are neither options nor the values of the options in `valued`."""
    return [
        word
        for before, word in itertools.pairwise(words)
        if not word.text.startswith("-") and not re.fullmatch(valued, before.text)
    ]


def _program_risks(words: list[Word]) -> Iterator[Risk]:
    name = _program(words[0])
    if HOLE in name:
        yield words[0], _PROGRAM
    elif name in ("source", ".") and len(words) > 1 and HOLE in _program(words[1]):
        yield words[1], _PROGRAM
    elif name in _WRAPPERS:
        operands = [w for w in _operands(words, r"-\w") if not _ASSIGNMENT.match(w.text)]
        for inner in operands[_WRAPPERS[name] :][:1]:
            start = next(index for index, word in enumerate(words) if word is inner)
            yield from _program_risks(words[start:])


def _builtin_risks(words: list[Word]) -> Iterator[Risk]:
    name, arguments = _program(words[0]), words[1:]
    pairs = list(zip(words, arguments, strict=False))
    if name == "let":
        for word in arguments:
            names = {*word.variables, *re.findall(r"\w+", word.text)}
            yield Word(spots=word.spots, variables=names), _ARITHMETIC
    if name == "[[":
        for before, word in pairs:
            if before.text in _COMPARISONS or word.text in _COMPARISONS:
                yield from ((side, _ARITHMETIC) for side in (before, word))
    if name in ("[[", "[", "test", "printf"):
        yield from ((word, _VARIABLE_NAME) for before, word in pairs if before.text == "-v")
    if name == "printf":
        for word in _operands(words, "-v")[:1]:
            yield word, "is part of printf's format. Write printf '%s' and pass it as an argument."
    if name in _NAME_TAKERS:
        yield from ((word, _VARIABLE_NAME) for word in _operands(words, "-[dnNptu]"))
    if name in _DECLARERS:
        reparsed = name != "export" and _has_option(words, "naA")
        for word in arguments:
            if not _ASSIGNMENT.match(word.text) or (reparsed and not word.is_array):
                yield word, _VARIABLE_NAME


def _interpreter_risks(words: list[Word], command: Simple) -> Iterator[Risk]:
    name = _program(words[0])
    if name in _EVALUATORS:
        reason = (
            f"would be read again as code by {name}. Call the program directly, or give it the "
            "value through a pipe."
        )
        if name == "trap":
            reason = (
                "would be read again as code by trap. Assign it to a variable, and use that "
                "inside single quotes."
            )
        yield from ((word, reason) for word in [*words[1:], command.here])
    elif _FILTER.fullmatch(name):
        reason = (
            f"is part of a program for {name}. Pass it as data (awk's ENVIRON, jq's --arg), or "
            "edit the text in a Python command."
        )
        given = _after(words, r"-[nrEsz]*e|--expression")
        given += [word for word in words if word.text.startswith("--expression=")]
        operands = _operands(words, "-v|-F|--arg(json)?")
        # jq's --arg takes two values.
        values = [w for b, w in zip(words, words[2:], strict=False) if b.text.startswith("--arg")]
        operands = [word for word in operands if not any(word is value for value in values)]
        yield from ((word, reason) for word in given or operands[:1])
    elif _INTERPRETER.fullmatch(name):
        yield from _code_risks(name, words, command)


def _after(words: list[Word], option: str) -> list[Word]:
    pairs = itertools.pairwise(words)
    return [word for before, word in pairs if re.fullmatch(option, before.text)]


def _code_risks(name: str, words: list[Word], command: Simple) -> Iterator[Risk]:
    way_out = "sh -c 'echo \"$1\"' sh VALUE" if name.endswith("sh") else f"{name} … VALUE"
    reason = f"would be run as code by {name}. Pass it as an argument instead: {way_out}"
    letters = {"perl": "eE", "ruby": "e", "node": "ep", "php": "r"}.get(name, "c")
    operands = _operands(words, "-[oW]" if name not in ("su", "runuser") else "-[us]")
    if code := _after(words, rf"-[A-Za-z]*[{letters}]|--command|--eval"):
        yield from ((word, reason) for word in code)
    elif name.endswith("sh") and _has_option(words[:2], "c") and operands:
        yield operands[0], reason
    elif name in ("su", "at") or not operands or any(w.text in ("-", "-s") for w in words):
        yield _input(command), reason
    elif name != "runuser" and HOLE in _program(operands[0]):
        yield operands[0], _PROGRAM
