"""Turns a log's lines into its errors, its exits and its signs of life."""

import re
from collections.abc import Sequence
from dataclasses import replace

from agent.evidence.lines import plain
from diagnosis.causes.explanation import Line
from diagnosis.causes.frames import Frame, own_frame
from diagnosis.causes.logs import records
from diagnosis.causes.logs.launchers import Launchers, is_summary_field
from diagnosis.causes.logs.messages import PLAIN_EXCEPTION, UNKNOWN_ERROR, Message, Role, recognise
from diagnosis.causes.logs.records import Error, Exit, Log
from diagnosis.causes.logs.speakers import Speaker, speaker_of_file, spoken, with_mentions
from diagnosis.causes.logs.tracebacks import EXCEPTION, FRAME, HEADER, MOST_FRAMES, Traceback

LONGEST_LINE = 2000
MOST_RECORDS = 30_000
MOST_PRINTING = 10_000
WHOLE_COPIES = 8  # Of one traceback. Further ranks' copies keep three lines each.
FOLLOWED_LINES = 40  # After a traceback's line, all of these are read.

TRACEBACK_WORDS = (
    *("most recent call", 'File "', "Error", "Exception", "Interrupt"),
    *("above exception", "Logging error", "stderr:"),
)
LIFE_WORDS = [
    spelled(word)
    for word in ("step", "iter", "epoch", "batch", "loss", "it/s", "s/it", "train", "done", "/ [:")
    for spelled in (str.lower, str.upper, str.title)
]
_STEP = re.compile(
    r"(?:\b|_)(?:step|iter(?:ation)?|epoch|batch|loss)['\"]?[\s:=\[#]{1,12}(\d[\d.,]*)",
    re.IGNORECASE,
)
_BAR = re.compile(r"(?<!\d)(\d+)(?:/\d+|it) \[\d+:\d\d")
_FINISH = re.compile(
    r"training (?:is |has )?(?:complete|finished|done)|finished training|train_runtime"
    r"|Trainer\.fit` stopped|^(?:all )?done\W*$",
    re.IGNORECASE,
)
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct")
_HARMLESS_NEXT = re.compile(r"Exception ignored|Exception in thread|--- Logging error ---")
_FATAL_NEXT = re.compile(
    r"Error executing job with overrides|-- Process (\d{1,4}) terminated with the following error"
)
_QUOTED_NEXT = re.compile(r"stderr: *$")
_HARMLESS = re.compile(
    r"(?<!NCCL )\bWARN|Warning\b|\bwarning\b|\bINFO\b|\bDEBUG\b|^\[?[WI]\d{3,4} |non-fatal"
    r"|(?i:\bretrying\b|will retry|willRetry=1|\bskipping\b|falling back|\bignor(?:ed|ing)\b)"
)
_OF_THE_LAUNCHER = re.compile(r"ChildFailedError|ProcessRaisedException|ProcessExitedException")
# A distributed checkpoint has every rank raise, and quote the traceback of the one that failed.
_OF_A_PEER = re.compile(r"\(RANK (\d{1,7})\)$")
_METRIC = re.compile(r"\w+Error: +\d+\.\d+(?:e-?\d+)?$")
_OF_A_CHILD = Message("", Role.HINT, PLAIN_EXCEPTION.reason, "code", advice=PLAIN_EXCEPTION.advice)


class LogReader:
    """Takes lines in order. It need not be given those that `scanning` passes over."""

    def __init__(self, name: str, *, is_file: bool = True) -> None:
        self.log = Log(name, speaker_of_file(name) if is_file else Speaker(log=name))
        self.follow_until = 0
        self._launchers = Launchers()
        self._printing: dict[Speaker, Traceback] = {}
        self._latest: dict[Speaker, Error] = {}
        # What a line said of the traceback that comes next.
        self._announced: dict[Speaker, tuple[str, Line]] = {}
        self._crashing: dict[Speaker, Error] = {}
        self._copies: dict[object, int] = {}
        self._steps: set[str] = set()
        self._life_wanted = 0

    @property
    def wants_life(self) -> bool:
        """Whether an error's fate still depends on what the job does next."""
        return self.log.life < self._life_wanted

    def read(self, number: int, text: str, rank: int | None = None) -> bool:
        """Whether the line was more than ordinary output."""
        self.log.last_number = number
        start = self.log.speaker if rank is None else Speaker(rank, log=self.log.name)
        telling = False
        for drawn in text.split("\r"):
            if len(drawn) > LONGEST_LINE:
                drawn = f"{drawn[: LONGEST_LINE // 2]} … {drawn[-LONGEST_LINE // 2 :]}"
            line = Line(self.log.name, number, plain(drawn).rstrip())
            for speaker, words in spoken(line.text, start):
                telling |= self._hear(speaker, words, line)
        return telling

    def finish(self, last_words: Sequence[str] = ()) -> Log:
        """A log without errors may end by saying that the job finished, which others do not."""
        faultless = not self.log.exits and all(error.aside for error in self.log.errors)
        self.log.finished |= faultless and any(map(_FINISH.search, last_words))
        self.log.last_words = next(filter(None, (plain(w).strip() for w in last_words[::-1])), "")
        self.log.stopped_pids = {pid for _, pid in self._launchers.stopping}
        self.log.has_torchrun = self._launchers.saw_torchrun
        self.log.context += self._launchers.stopping.values()
        for speaker, traceback in self._printing.items():
            if traceback.frames and traceback.last_number == self.log.last_number:
                # The log was cut off before the exception.
                cut = Error(speaker, traceback.lines[-1], "", UNKNOWN_ERROR, lines=traceback.lines)
                self._record(cut)
        return self.log

    def _hear(self, speaker: Speaker, text: str, line: Line) -> bool:
        if header := HEADER.search(text):
            self._begin(speaker, text[: header.start()], line)
            return True
        if speaker in self._crashing and self._hear_crash(speaker, text, line):
            return True
        traceback = self._printing.get(speaker)
        if traceback and self._is_stale(speaker, traceback):
            del self._printing[speaker]
            traceback = None
        if traceback is None and FRAME.search(text) and (", in " in text or text[-1].isdigit()):
            # Its first lines were cut off, or it is a syntax error or a warning's stack.
            traceback = self._begin(speaker, "", line)
            traceback.printing = 0
        if traceback and not is_summary_field(text) and traceback.take(text, line):
            traceback.last_number = self.log.last_number
            self.follow_until = self.log.last_number + FOLLOWED_LINES
            return True
        if traceback and (exception := traceback.ending(text)):
            self._end(speaker, traceback, exception, line)
            return True
        return self._hear_alone(speaker, text, line)

    def _hear_alone(self, speaker: Speaker, text: str, line: Line) -> bool:
        if text.startswith(("+ ", "++ ")):  # The shell's trace of its own commands.
            return False
        if _CHAINED.search(text) or _HARMLESS_NEXT.search(text) or _FATAL_NEXT.search(text):
            self._announced[speaker] = (text, line)
            return True
        launcher = self._launchers.read(speaker, text, line)
        if isinstance(launcher, Exit):
            self._record(launcher)
        known = recognise(text)
        if launcher and not (known and known[0].role is Role.MEMORY):
            return True
        stated = EXCEPTION.match(text) and not _OF_THE_LAUNCHER.search(text)
        stated = stated and not _METRIC.match(text)
        if stated and (known is None or known[0] is UNKNOWN_ERROR) and text[:5] != "Error":
            known = (PLAIN_EXCEPTION, 0)
        if known is None and _QUOTED_NEXT.search(text):
            self._announced[speaker] = (text, line)
            return True
        if known is None:
            self._note_life(text, line)
            return False
        message, start = known
        error = Error(with_mentions(speaker, text[:start]), line, text, message, lines=[line])
        error.harmless = message.role not in (Role.STOP, Role.SIGNAL) and bool(
            _HARMLESS.search(text) and not stated
        )
        if message.role is Role.CRASH:
            self._crashing[speaker] = error
            self.follow_until = self.log.last_number + 10 * FOLLOWED_LINES
        self._record(error)
        return True

    def _hear_crash(self, speaker: Speaker, text: str, line: Line) -> bool:
        """faulthandler lists every thread, innermost frame first. The current one crashed."""
        error = self._crashing[speaker]
        if text.startswith("Current thread"):
            error.uncaught = True
        elif error.uncaught and (found := FRAME.search(text)) and len(error.lines) < MOST_FRAMES:
            frame = Frame(found[3] or "", found[1], int(found[2]))
            error.frames = (frame, *error.frames)
            error.code_line = line if own_frame(error.frames) == frame else error.code_line
        else:
            far = self.log.last_number - (error.lines[-1].number or 0) > 10 * FOLLOWED_LINES
            if far or (error.uncaught and text.startswith(("Thread ", "Extension modules"))):
                del self._crashing[speaker]
            return False
        error.lines.append(line)
        return True

    def _begin(self, speaker: Speaker, preamble: str, line: Line) -> Traceback:
        self.follow_until = self.log.last_number + FOLLOWED_LINES
        traceback = self._printing.get(speaker)
        shared = speaker.rank is None and speaker.local_rank is None
        if traceback and traceback.printing and shared and not self._is_stale(speaker, traceback):
            traceback.printing, traceback.mixed = traceback.printing + 1, True
            if len(traceback.lines) < MOST_FRAMES:
                traceback.lines.append(line)
            return traceback
        if len(self._printing) > MOST_PRINTING:
            self._printing.clear()
        traceback = self._printing[speaker] = Traceback([line], self.log.last_number, preamble)
        return traceback

    def _is_stale(self, speaker: Speaker, traceback: Traceback) -> bool:
        """Thousands of ranks may print between two lines of one."""
        alone = (speaker.rank, speaker.local_rank, speaker.task) != (None, None, None)
        patience = 5 if not traceback.printing else 100_000 if alone else 5 * FOLLOWED_LINES
        return self.log.last_number - traceback.last_number > patience

    def _end(self, speaker: Speaker, traceback: Traceback, text: str, line: Line) -> None:
        traceback.printing -= 1
        if traceback.printing <= 0:
            del self._printing[speaker]
        said, said_at = self._announced.pop(speaker, ("", line))
        lines = [*([said_at] if said else []), *traceback.lines, line]
        if isinstance(ended := self._launchers.read(speaker, text, line), Exit):
            self._record(ended)
        if _OF_THE_LAUNCHER.search(text) or (ended and not traceback.code_line):
            return
        known = recognise(text)
        message = known[0] if known and known[0] is not UNKNOWN_ERROR else PLAIN_EXCEPTION
        who = with_mentions(speaker, traceback.preamble)
        fatal = _FATAL_NEXT.search(said)
        if quoted := "traceback :" in traceback.preamble:
            who = self._launchers.described(speaker)
        elif fatal and fatal[1]:
            who = who._replace(local_rank=int(fatal[1]))
        elif peer := _OF_A_PEER.search(traceback.lines[0].text):
            who = Speaker(int(peer[1]), log=speaker.log)
        error = Error(who, line, text, _OF_A_CHILD if ended else message, traceback.frames)
        error.code_line, error.lines, error.mixed = traceback.code_line, lines, traceback.mixed
        error.harmless = bool(_HARMLESS_NEXT.search(said) or _HARMLESS.search(traceback.preamble))
        # multiprocessing prints what its clean-up raises, as it often does on NFS, and goes on.
        error.harmless |= any(frame.function == "_run_finalizers" for frame in error.frames[:1])
        # PyTorch prefixes a traceback with the rank only when nothing has caught it.
        by_torch = f"[rank{speaker.rank}]:" in line.text and not traceback.preamble
        if not (quoted or fatal or by_torch):
            error.harmless |= message is PLAIN_EXCEPTION and traceback.of_a_helper
            near = (traceback.lines[0].number or 0) - (said_at.number or 0) < 3
            introduced = _QUOTED_NEXT.search(traceback.preamble or said * near)
            # A job that is itself a snippet may fail before it prints anything.
            snippet = traceback.of_a_snippet and traceback.lines[0].number != 1
            error.aside = message is PLAIN_EXCEPTION and bool(introduced or snippet)
        error.uncaught = bool(traceback.uncaught or quoted or fatal or by_torch)
        error.uncaught &= not (error.harmless or error.aside)
        before = self._latest.get(speaker)
        if before and "Original " in traceback.preamble:
            self._chain(before, error, keep_first=False)
        elif before and _CHAINED.search(said):
            self._chain(before, error, keep_first=_explains_more(before, error, said))
        else:
            self._latest[speaker] = error
            self._record(error)

    def _chain(self, first: Error, second: Error, keep_first: bool) -> None:
        """Several tracebacks of one process are one error."""
        told, other = (first, second) if keep_first else (second, first)
        located = told if told.code_line else other
        joined = replace(told, frames=located.frames, code_line=located.code_line)
        first.line, first.text, first.message = joined.line, joined.text, joined.message
        # The outer traceback starts at the script, from whose folder paths are given.
        script = [
            frame for frame in (*first.frames, *second.frames) if frame.function == "<module>"
        ]
        first.frames, first.code_line = (*script[:1], *joined.frames), joined.code_line
        first.uncaught = (first.uncaught or second.uncaught) and not first.harmless
        first.lines = [*first.lines, *second.lines][-2 * MOST_FRAMES :]

    def _record(self, record: Error | Exit) -> None:
        log = self.log
        record.life, self._life_wanted = log.life, log.life + records.OUTLIVES_UNCAUGHT
        log.finished = False
        if isinstance(record, Exit):
            log.exits.append(record)
        else:
            self._slim(record)
            log.errors.append(record)
        if len(log.errors) > MOST_RECORDS:
            log.errors = _thinned(log.errors, log.life)
        for crowded in (log.exits, log.context):
            if len(crowded) > MOST_RECORDS:
                del crowded[: MOST_RECORDS // 2]
        for crowded_by_key in (self._copies, self._latest, self._announced, self._crashing):
            if len(crowded_by_key) > MOST_RECORDS:
                crowded_by_key.clear()

    def _slim(self, error: Error) -> None:
        if not error.frames:
            return
        key = (error.exception, error.frames[-1], error.life)
        self._copies[key] = self._copies.get(key, 0) + 1
        if self._copies[key] > WHOLE_COPIES:
            error.lines = [*error.lines[:2], *filter(None, [error.code_line]), error.line]
            error.frames = (error.frames[0], *filter(None, [own_frame(error.frames)]))

    def _note_life(self, text: str, line: Line) -> None:
        if not self.wants_life or text.startswith("wandb:"):  # It sums a run up after a crash too.
            return
        if _FINISH.search(text):
            points, self.log.finished = records.FINISH, True
        elif (found := _BAR.search(text) or _STEP.search(text)) is None:
            return
        else:
            points = records.BAR if found.re is _BAR else records.STEP
            step = found[1] if found.re is _BAR else " ".join(_STEP.findall(text)[:2])
            if step in self._steps:
                return
            self._steps = {step} if len(self._steps) > MOST_RECORDS else self._steps
            self._steps.add(step)
        self.log.life += points
        self.log.context.append(line)
        if not self.wants_life:
            self._steps.clear()


def _explains_more(first: Error, second: Error, link: str) -> bool:
    """Of an exception and the one that it led to, whether the first is the one to tell."""
    if first.message is not PLAIN_EXCEPTION:
        return first.message.role is not Role.HINT and not (
            second.message.role is Role.ROOT and second.message is not PLAIN_EXCEPTION
        )
    if second.message is not PLAIN_EXCEPTION:
        return second.message.role is not Role.ROOT and first.code_line is not None
    return "direct" in link and first.code_line is not None


def _thinned(errors: list[Error], life: int) -> list[Error]:
    """Half of them: the first and last of those not outlived, and the latest of the rest."""
    share = MOST_RECORDS // 6
    old = [error for error in errors if life - error.life >= records.OUTLIVES_UNCAUGHT]
    new = errors[len(old) :]
    return [*old[-share:], *new[:share], *new[share:][-share:]]
