"""The errors and exits with which a job ended, and the rank behind each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from diagnosis.causes.logs import records
from diagnosis.causes.logs.messages import Role
from diagnosis.causes.logs.records import Error, Exit, Log
from diagnosis.causes.logs.speakers import Speaker

QUIET_LINES = 200  # An error that was caught, and so much ordinary output after it, is over.


@dataclass
class Ending:
    logs: Sequence[Log]
    errors: list[Error] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)

    def said(self, *roles: Role) -> list[Error]:
        return [e for e in self.errors if e.message.role in roles and not e.harmless]

    @cached_property
    def victims(self) -> set[int]:
        return self.ranks_of(self.said(Role.TIMEOUT, Role.ECHO))

    @cached_property
    def hosts(self) -> dict[int, str]:
        told: list[Error | Exit] = [*self.errors, *self.exits]
        placed = ((self.rank_of(each.speaker), each.speaker.host) for each in told)
        return {rank: host for rank, host in placed if rank is not None and host}

    def ranks_of(self, told: Sequence[Error | Exit]) -> set[int]:
        return {rank for each in told if (rank := self.rank_of(each.speaker)) is not None}

    def rank_of(self, speaker: Speaker) -> int | None:
        if speaker.rank is not None:
            return speaker.rank
        if speaker.local_rank is not None:
            ranks = self._by_local_rank.get(_on_node(speaker), set())
            if len(ranks) == 1:
                return next(iter(ranks))
            return speaker.local_rank if self._one_node else None
        return speaker.task if self._tasks_are_ranks else None

    @cached_property
    def _speakers(self) -> set[Speaker]:
        return {each.speaker for log in self.logs for each in log.records}

    @cached_property
    def _by_local_rank(self) -> dict[Speaker, set[int]]:
        ranks: dict[Speaker, set[int]] = {}
        for speaker in self._speakers:
            if speaker.rank is not None and speaker.local_rank is not None:
                ranks.setdefault(_on_node(speaker), set()).add(speaker.rank)
        return ranks

    @cached_property
    def _one_node(self) -> bool:
        speakers = self._speakers
        return (
            len({s.host for s in speakers if s.host}) <= 1
            and not any(s.task for s in speakers)
            and sum(log.has_torchrun for log in self.logs) <= 1
            and all(ranks == {s.local_rank} for s, ranks in self._by_local_rank.items())
        )

    @cached_property
    def _tasks_are_ranks(self) -> bool:
        return not any(log.has_torchrun for log in self.logs) and not any(
            s.local_rank is not None or (None not in (s.rank, s.task) and s.rank != s.task)
            for s in self._speakers
        )


def _on_node(speaker: Speaker) -> Speaker:
    return speaker._replace(rank=None, host="")


def last_ending(logs: Sequence[Log]) -> Ending:
    """What no sign of life has followed."""
    ending = Ending(logs)
    for log in logs:
        ending.exits += [e for e in log.exits if log.life - e.life < records.OUTLIVES_UNCAUGHT]
    died = bool(ending.exits)
    finished = not died and any(log.finished for log in logs)
    for log in logs:
        # What a process says once the scheduler has told it to stop is an echo.
        stopped = False
        well = not died and all(error.aside or error.harmless for error in log.errors)
        for error in log.errors:
            if well and error.aside and _goes_on_after(error, log):
                continue
            if _outlived(error, log, died) or (finished and not _is_final(error)):
                continue
            if not stopped or error.message.role in (Role.STOP, Role.MEMORY):
                ending.errors.append(error)
            stopped |= error.message.role is Role.STOP
    return ending


def with_late_output(ending: Ending) -> Ending:
    """Add the uncaught errors that only seem outlived, since buffered steps were printed late."""
    errors: list[Error] = []
    exits: list[Exit] = []
    for log in ending.logs:
        restarted = max(_restarts(log), default=-1)
        dead = [e for e in log.errors if e.uncaught and restarted < e.life and _seems_over(e, log)]
        errors += [e for e in dead if e.life == dead[-1].life]
        exits += [e for e in log.exits if restarted < e.life and _seems_over(e, log)]
    late = Ending(ending.logs, errors, exits)
    # A rank that spoke again did not die.
    alive = ending.victims | ending.ranks_of([e for e in ending.exits if e.code < 0])
    errors = [e for e in errors if late.rank_of(e.speaker) not in alive]
    exits = [e for e in exits if late.rank_of(e.speaker) not in {None, *alive}]
    return Ending(ending.logs, errors + ending.errors, exits + ending.exits)


def last_restart(logs: Sequence[Log]) -> Ending:
    """The latest failure from which a launcher restarted the job."""
    ending = Ending(logs)
    for log in logs:
        life = max(_restarts(log), default=None)
        if life is not None:
            near = range(life - records.OUTLIVES_UNCAUGHT + 1, life + 1)
            ending.errors += [e for e in log.errors if e.life in near]
            ending.exits += [e for e in log.exits if e.life in near]
    return ending


def _restarts(log: Log) -> list[int]:
    summed_up = {e.pid for e in log.exits if e.final}
    return [e.life for e in log.exits if e.pid and e.pid not in summed_up and _seems_over(e, log)]


def _seems_over(record: Error | Exit, log: Log) -> bool:
    return log.life - record.life >= records.OUTLIVES_UNCAUGHT


def _is_final(error: Error) -> bool:
    return error.uncaught or error.message.role in (Role.STOP, Role.TIMEOUT, Role.MEMORY)


def _outlived(error: Error, log: Log, died: bool) -> bool:
    if error.message.role is Role.STOP:
        # Buffered output and a last checkpoint follow it. A requeued job's output is longer.
        return _seems_over(error, log) and (log.finished or _lines_after(error, log) > QUIET_LINES)
    if _is_final(error):
        return _seems_over(error, log)
    if log.life - error.life >= records.OUTLIVES_CAUGHT:
        return True
    local = error.message.role in (Role.ROOT, Role.HINT)
    return local and not died and _lines_after(error, log) > QUIET_LINES


def _goes_on_after(error: Error, log: Log) -> bool:
    return _lines_after(error, log) > 0 and error.exception not in log.last_words


def _lines_after(error: Error, log: Log) -> int:
    return log.last_number - (error.line.number or 0)
