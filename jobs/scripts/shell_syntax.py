"""Enough of the shell's grammar to know how each placeholder is quoted, and by which command.

A misreading here can refuse a script or break its quoting. It cannot paste a value into it.
"""

import re
from dataclasses import dataclass, field

from jobs.scripts.placeholders import PLACEHOLDER, ScriptError, Spot

# Stands, in a word's text, for what is only known when the script runs.
HOLE = "\0"
KEYWORDS = {"if", "then", "else", "elif", "do", "while", "until", "!", "{", "time", "coproc"}

_VARIABLE = re.compile(r"[A-Za-z_]\w*")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|&>>?|[<>]&|>>|>\||<>|[<>](?!\())")
_OPERATOR = re.compile(r";;&?|;&|&&|\|\||\|&|[;&|()\n]")
_BLANKS = re.compile(r"([ \t]|\\\n)*")
_ARRAY_START = re.compile(r"\w+\+?=")
_SUBSTRING = re.compile(r"[#!]?\w+(\[[^@*]|:[^-=?+])")


@dataclass
class Word:
    text: str = ""
    spots: set[Spot] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    is_array: bool = False

    def absorb(self, other: "Word") -> None:
        self.spots |= other.spots
        self.variables |= other.variables


@dataclass
class Simple:
    """One command, with what is written to its standard input."""

    words: list[Word] = field(default_factory=list)
    here: Word = field(default_factory=Word)
    piped_from: "Simple | None" = None

    @property
    def proper(self) -> list[Word]:
        """Its words from the first that is not a keyword."""
        words = self.words
        while words and words[0].text in KEYWORDS:
            words = words[1:]
        return words

    @property
    def name(self) -> str:
        return self.proper[0].text if self.proper else ""

    def printed(self) -> Word:
        """What it passes on to its standard output unchanged."""
        output = Word()
        if self.name in ("echo", "printf"):
            for word in self.words:
                output.absorb(word)
        elif self.name in ("cat", "tee", "base64"):
            output.absorb(self.here)
            if self.piped_from:
                output.absorb(self.piped_from.printed())
        return output


class Scanner:
    def __init__(self, source: str) -> None:
        self._source = source
        self._at = 0
        self._end = len(source)
        self._heredocs: list[tuple[Simple, str, bool, bool]] = []
        self.edits: list[tuple[int, int, str]] = []
        self.references: dict[str, str] = {}
        self.commands: list[Simple] = []
        self.arithmetic: list[Word] = []
        self.descriptors: list[Word] = []

    def scan(self) -> None:
        self._commands(nested=False)

    def _sees(self, *texts: str) -> bool:
        return self._source.startswith(texts, self._at, self._end)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._source, self._at, self._end)
        if match:
            self._at = match.end()
        return match

    def _line(self, position: int) -> int:
        return self._source.count("\n", 0, position) + 1

    def _unclosed(self, what: str, position: int) -> ScriptError:
        return ScriptError(f"Line {self._line(position)}: this {what} is never closed.")

    def _forbid(self, start: int, end: int, reason: str) -> None:
        if match := PLACEHOLDER.search(self._source, start, end):
            raise Spot(match[1], self._line(match.start())).refusal(reason)

    def _forbid_next(self, reason: str) -> None:
        if match := PLACEHOLDER.match(self._source, self._at + 1, self._end):
            self._forbid(*match.span(), reason)

    def _placeholder(self, word: Word, form: str) -> bool:
        match = self._take(PLACEHOLDER)
        if not match:
            return False
        known = {name: variable for variable, name in self.references.items()}
        variable = known.get(match[1], f"TRAINVITALS_VALUE_{len(known) + 1}")
        self.references[variable] = match[1]
        # With "?", a shell that lost the variable stops, and does not go on with empty text.
        self.edits.append((*match.span(), form % f"${{{variable}?}}"))
        word.text += HOLE
        word.spots.add(Spot(match[1], self._line(match.start())))
        return True

    def _skip_blanks(self) -> None:
        self._take(_BLANKS)
        if self._sees("#"):
            newline = self._source.find("\n", self._at, self._end)
            self._at = self._end if newline < 0 else newline

    def _commands(self, nested: bool) -> list[Simple]:
        opened, found = self._at, [Simple()]
        depth, in_pattern = 0, False
        while True:
            self._skip_blanks()
            command = found[-1]
            if self._at >= self._end:
                if nested:
                    raise self._unclosed("bracket", opened)
                break
            if self._sees("((") and command.name in ("", "for") and not in_pattern:
                self._arithmetic("((", "))")
            elif command.name == "[[" and command.words[-1].text != "]]":
                self._condition_part(command)
            elif redirection := self._take(_REDIRECTION):
                self._redirect(command, redirection[1])
            elif operator := self._take(_OPERATOR):
                sign = operator[0]
                if sign == "\n":
                    self._read_heredocs()
                if in_pattern:
                    in_pattern = sign != ")"
                elif sign == ")" and nested and not depth:
                    break
                else:
                    depth += {"(": 1, ")": -1}.get(sign, 0)
                    in_pattern = sign.startswith((";;", ";&"))
                if command.words:
                    found.append(Simple(piped_from=command if sign in ("|", "|&") else None))
            else:
                word = self._word()
                if in_pattern:
                    in_pattern = word.text != "esac"
                else:
                    command.words.append(word)
                    in_pattern = command.name == "case" and len(command.proper) == 3
        self.commands += found
        return found

    def _condition_part(self, command: Simple) -> None:
        if self._sees(*"&|()<>;\n"):
            self._at += 1
        else:
            command.words.append(self._word())

    def _redirect(self, command: Simple, sign: str) -> None:
        self._take(_BLANKS)
        start = self._at
        word = self._word()
        if sign == "<<<":
            command.here.absorb(word)
        elif sign.startswith("<<"):
            self._forbid(start, self._at, "cannot end a here-document. Use a fixed word.")
            quoted = any(quote in self._source[start : self._at] for quote in "'\"\\")
            self._heredocs.append((command, word.text, quoted, sign == "<<-"))
        elif sign.endswith("&"):
            self.descriptors.append(word)

    def _read_heredocs(self) -> None:
        waiting, self._heredocs = self._heredocs, []
        for command, delimiter, quoted, indented in waiting:
            indent = "\t*" if indented else ""
            last_line = re.compile(rf"^{indent}{re.escape(delimiter)}$", re.MULTILINE)
            match = last_line.search(self._source, self._at, self._end)
            if not match:
                raise self._unclosed("here-document", self._at - 1)
            if quoted:
                self._forbid(
                    self._at,
                    match.start(),
                    "is in a quoted here-document, where nothing can be filled in. "
                    f"Write <<{delimiter} without quotes, or pass the value as an argument.",
                )
            else:
                end, self._end = self._end, match.start()
                while self._at < self._end:
                    self._expanding_part(command.here)
                self._end = end
            self._at = min(match.end() + 1, self._end)

    def _word(self) -> Word:
        word = Word()
        while self._at < self._end:
            if self._sees("<(", ">("):
                self._substitution(word)
            elif self._sees("(") and _ARRAY_START.fullmatch(word.text):
                self._array(word)
            elif self._sees(*" \t\n;&|()<>"):
                break
            elif self._sees("'", "$'"):
                self._single_quoted(word)
            elif self._sees('"'):
                self._double_quoted(word)
            elif not self._placeholder(word, '"%s"'):
                self._expanding_part(word)
        return word

    def _array(self, word: Word) -> None:
        opened, word.is_array = self._at, True
        self._at += 1
        while not self._sees(")"):
            self._skip_blanks()
            if self._at >= self._end:
                raise self._unclosed("bracket", opened)
            start, item = self._at, self._word()
            word.absorb(item)
            if re.match(rf"\[[^\]]*{HOLE}[^\]]*\]=", item.text):
                self.arithmetic.append(item)
            if self._at == start and not self._sees(")"):
                self._at += 1
        self._at += 1

    def _single_quoted(self, word: Word) -> None:
        opened, has_escapes = self._at, self._sees("$")
        self._at += 2 if has_escapes else 1
        while not self._sees("'"):
            if self._at >= self._end:
                raise self._unclosed("quote", opened)
            if has_escapes and self._sees("\\"):
                self._escaped(word)
            elif not self._placeholder(word, "'\"%s\"$'" if has_escapes else "'\"%s\"'"):
                word.text += self._source[self._at]
                self._at += 1
        self._at += 1

    def _double_quoted(self, word: Word) -> None:
        opened = self._at
        self._at += 1
        while not self._sees('"'):
            if self._at >= self._end:
                raise self._unclosed("quote", opened)
            self._expanding_part(word)
        self._at += 1

    def _escaped(self, word: Word) -> None:
        self._forbid_next("follows a backslash. Remove the backslash, or double it.")
        word.text += self._source[self._at + 1 : self._at + 2].replace("\n", "")
        self._at += 2

    def _expanding_part(self, word: Word) -> None:
        """Read one character or expansion, as between double quotes."""
        if self._placeholder(word, "%s"):
            return
        if self._sees("\\"):
            self._escaped(word)
        elif self._sees("`"):
            self._backticks(word)
        elif self._sees("$"):
            self._dollar(word)
        else:
            word.text += self._source[self._at]
            self._at += 1

    def _backticks(self, word: Word) -> None:
        opened = self._at
        if not self._take(re.compile(r"`(\\.|[^\\`])*`", re.DOTALL)):
            raise self._unclosed("backtick", opened)
        self._forbid(opened, self._at, "is between backticks. Write $(…) instead.")
        word.text += HOLE

    def _dollar(self, word: Word) -> None:
        self._forbid_next("follows a dollar sign. Remove the sign, or write it as \\$.")
        if self._sees("$(("):
            self._arithmetic("$((", "))")
        elif self._sees("$["):
            self._arithmetic("$[", "]")
        elif self._sees("$("):
            self._substitution(word)
        elif self._sees("${"):
            self._braces(word)
        else:
            self._at += 2 if self._sees("$$") else 1
            if name := self._take(_VARIABLE):
                word.variables.add(name[0])
        word.text += HOLE

    def _substitution(self, word: Word) -> None:
        self._at += 2
        for command in self._commands(nested=True):
            word.absorb(command.printed())

    def _braces(self, word: Word) -> None:
        opened, inner = self._at, Word()
        self._at += 2
        while not self._sees("}"):
            if self._at >= self._end:
                raise self._unclosed("brace", opened)
            if self._sees('"'):
                self._double_quoted(inner)
            else:
                self._expanding_part(inner)
        self._forbid(opened, self._at, "is inside ${…}. Assign it to a variable first.")
        self._at += 1
        names = _VARIABLE.findall(inner.text)
        if _SUBSTRING.match(inner.text):
            self.arithmetic.append(Word(variables={*names[1:], *inner.variables}))
        elif re.fullmatch(r"!\w+|\w+@P", inner.text):
            self.arithmetic.append(Word(variables=set(names[:1])))
        if not inner.text.startswith("#"):
            word.variables |= {*names[:1], *inner.variables}

    def _arithmetic(self, opener: str, closer: str) -> None:
        opened, inner, depth = self._at, Word(), 0
        self._at += len(opener)
        while depth or not self._sees(closer):
            if self._at >= self._end:
                raise self._unclosed("bracket", opened)
            depth += self._sees("(", "[") - self._sees(")", "]")
            self._expanding_part(inner)
        self._at += len(closer)
        inner.variables.update(_VARIABLE.findall(inner.text))
        self.arithmetic.append(inner)
