"""Puts one process's traceback together, line by line, in the forms that Python and Rich print."""

import re
from dataclasses import dataclass, field

from diagnosis.causes.explanation import Line
from diagnosis.causes.frames import Frame, Frames, own_frame

MOST_FRAMES = 300
HEADER = re.compile(r"Traceback \(most recent call last\)")
FRAME = re.compile(r'File "([^"]{1,500})", line (\d{1,9})(?:,? in ([\w<>.]+))?')
_NAME = r"(?:[A-Za-z_][\w<>]{0,60}\.){0,10}"
_SUFFIX = r"(?:Error|Exception|Interrupt)(?:\(\w+\))?"
EXCEPTION = re.compile(rf"{_NAME}(?:[A-Z_]\w{{0,60}})?{_SUFFIX}(?:: |:?\s*$)")
_GLUED = re.compile(rf"[A-Z][A-Za-z]{{0,60}}{_SUFFIX}: ")
_ANY_NAME = re.compile(rf"({_NAME})([A-Za-z_]\w*)(?:: |:?\s*$)")
_HUMPS = re.compile(r"(?:[A-Z]+[a-z\d]+){2,}$")
_BOXED_FRAME = re.compile(r"(\S.*):(\d{1,9}) ?in ?([\w<>.]+)$")
_BOXED_CODE = re.compile(r"(?:❱ *)?\d+ |[│╭╰]")
# The worker's frames and its own exception follow this line.
_GOES_ON_IN_RAY = re.compile(r"RayTaskError\(\w+\): ray::")
_TOP_LEVEL = ("<module>", "_run_module_as_main")
_SNIPPET = re.compile(r"<string>$|.*/tmp\w{8}\.py$")  # `python -c`, or a file from tempfile.
_HELPER = re.compile(r"/(?:multiprocessing|wandb|tensorboard|torch/_inductor)/")


@dataclass
class Traceback:
    lines: list[Line]
    last_number: int
    preamble: str = ""  # What a logger put before its first line.
    # Processes that share a prefix print into each other. Each ends with its own exception.
    printing: int = 1
    mixed: bool = False
    _frames: dict[Frame, Line] = field(default_factory=dict)
    _margin: int = 0
    _source: str = ""
    _wrapped: str = ""

    @property
    def frames(self) -> Frames:
        return tuple(self._frames)

    @property
    def code_line(self) -> Line | None:
        frame = own_frame(self.frames)
        return self._frames[frame] if frame else None

    @property
    def uncaught(self) -> bool:
        """A traceback reaches up to the frame that caught it."""
        first = next(iter(self._frames), None)
        return first is not None and first.function in _TOP_LEVEL

    @property
    def of_a_snippet(self) -> bool:
        """Generated code, as in a sandbox, that never reaches a file of the user's."""
        own = own_frame(self.frames)
        return self.uncaught and bool(_SNIPPET.match((own or self.frames[0]).file))

    @property
    def of_a_helper(self) -> bool:
        """A process that a library starts for itself, which runs none of the user's code."""
        files = (f.file for f in self._frames if not f.file.endswith((">", "/runpy.py")))
        return own_frame(self.frames) is None and bool(_HELPER.search(next(files, "")))

    def take(self, text: str, line: Line) -> bool:
        """Take the line if it belongs to the traceback's body."""
        if found := FRAME.search(text):
            self._margin = max(found.start() - 2, 0) if found.start() < 100 else self._margin
            self._add(Frame(found[3] or "", found[1], int(found[2])), line)
        elif text.lstrip().startswith(("│", "╰")):
            self._take_boxed(text.strip().removeprefix("│").removesuffix("│").strip(), line)
            return True  # Left out of `lines`, since Rich may print local variables.
        elif self._frames and text[self._margin :].startswith("  "):
            self._source = text if text.strip(" ^~") else self._source
        elif not (self._frames and _GOES_ON_IN_RAY.search(text)):
            return False
        if len(self.lines) < MOST_FRAMES:
            self.lines.append(line)
        return True

    def ending(self, text: str) -> str | None:
        """The exception, if this line states it."""
        for words in (text[self._margin :], text):
            if EXCEPTION.match(words):
                return words.strip()
            if self._frames and (name := _ANY_NAME.match(words)):
                raised = f"raise {name[2]}" in self._source
                if raised or _HUMPS.match(name[2]) or (name[1] and name[2][0].isupper()):
                    return words.strip()
                if name[1] and name[2] in ("error", "timeout", "gaierror"):
                    return words.strip()
        glued = _GLUED.search(text)
        return text[glued.start() :].strip() if glued else None

    def _add(self, frame: Frame, line: Line) -> None:
        if not self.mixed:
            self._frames.pop(frame, None)  # In a recursion, the last visit is the innermost.
        if len(self._frames) < MOST_FRAMES:
            self._frames.setdefault(frame, line)

    def _take_boxed(self, inside: str, line: Line) -> None:
        # Rich wraps a long path over several lines.
        self._wrapped = "" if not inside or _BOXED_CODE.match(inside) else self._wrapped + inside
        self._wrapped = self._wrapped[-500:]
        if found := _BOXED_FRAME.match(self._wrapped):
            frame = Frame(found[3], found[1], int(found[2]))
            whole = line._replace(text=line.text.partition("│")[0] + f"│ {self._wrapped} │")
            self._add(frame, whole)
            if len(self.lines) < MOST_FRAMES:
                self.lines.append(whole)
            self._wrapped = ""
