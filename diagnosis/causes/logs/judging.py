"""From the logs of one job to the error that ended it."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace

from diagnosis.causes.explanation import Explanation, Reason, name_ranks, sentence, shortened
from diagnosis.causes.frames import location, own_frame
from diagnosis.causes.logs.echoes import without_echoes
from diagnosis.causes.logs.ending import (
    QUIET_LINES,
    Ending,
    last_ending,
    last_restart,
    with_late_output,
)
from diagnosis.causes.logs.messages import (
    MISMATCH,
    NODE_FAILURE,
    PLAIN_EXCEPTION,
    UNKNOWN_ERROR,
    Role,
)
from diagnosis.causes.logs.records import Error, Exit, Log
from diagnosis.causes.logs.timeouts import explain_timeout, mismatched_ranks

QUOTED_CHARACTERS = 200
LAST_WORDS = 10  # An error that we do not know counts only this near the log's end.
_FAILED_NODE = re.compile(r"Node failure on ([\w.-]+)")
_SIGNAL_ADVICE = {
    9: "SIGKILL most often comes from the kernel, for lack of host memory. Look for `Out of "
    "memory` in that node's kernel log, or ask the scheduler why the job ended.",
    7: "A bus error most often means that /dev/shm is full, or that a mapped file went away.",
}
_NATIVE_ADVICE = "Native code crashed. Run again with PYTHONFAULTHANDLER=1 to see the Python line."


def explain_logs(logs: Sequence[Log]) -> Explanation | None:
    """None where they show no failure."""
    ending = last_ending(logs)
    found = _explain(ending)
    if found and not found.ranks and found.reason in (Reason.UNKNOWN, Reason.COLLECTIVE_TIMEOUT):
        ending = with_late_output(ending)
        found = _explain(ending)
    if found is None and (found := _explain(ending := last_restart(logs))):
        summary = f"{found.summary} The job was restarted after that, and trained on."
        found = replace(found, summary=summary, recovered=True)
    if found is None:
        return None
    placed = {rank: ending.hosts[rank] for rank in found.ranks if rank in ending.hosts}
    return replace(found, rank_hosts=placed, hosts=tuple(sorted({*found.hosts, *placed.values()})))


def _explain(ending: Ending) -> Explanation | None:
    """The kinds of sign, from the most telling to the least."""
    killed = [e for e in ending.exits if e.code < 0 and e.code not in (-6, -15, -2)]
    memory, stops = ending.said(Role.MEMORY), ending.said(Role.STOP)
    roots = ending.said(Role.ROOT)
    caught = [e for e in roots if e.message is PLAIN_EXCEPTION and not e.uncaught]
    sure = [e for e in roots if e.message is not PLAIN_EXCEPTION or e.uncaught]
    killed = _unprovoked(ending, killed)
    sure = without_echoes(ending, sure, killed)

    if memory and (killed or not sure) and not any(e.uncaught and e.code_line for e in sure):
        return _out_of_memory(ending, memory[0], killed)
    if sure:
        return _told(ending, _first(sure))
    if crashes := ending.said(Role.CRASH):
        return _told(ending, crashes[0], ending.ranks_of(killed))
    if failed := [e for e in stops if e.message is NODE_FAILURE]:
        return _stopped(failed)
    if killed:
        return _killed(ending, killed)
    bystanders = {None, *ending.victims}
    if ending.victims and (
        own := [e for e in caught if ending.rank_of(e.speaker) not in bystanders]
    ):
        return _told(ending, own[0])
    for error in (*ending.said(Role.NETWORK), *ending.said(Role.VAGUE)):
        if error.message.reason is not Reason.UNKNOWN and not _stuck_in_leaving(ending, error):
            return _told(ending, error)
    if ending.said(Role.TIMEOUT):
        return explain_timeout(ending)
    if stops:
        return _stopped(stops)
    return _explain_weakly(ending, caught)


def _explain_weakly(ending: Ending, caught: list[Error]) -> Explanation | None:
    echoes = [
        e for e in ending.said(Role.ECHO) if e.uncaught or ending.exits or _is_last(ending, e)
    ]
    failed = [e for e in ending.exits if e.code > 0 or e.code == -6]
    # srun cancels the step once a task has failed.
    signals = [s for s in ending.said(Role.SIGNAL) if not any(_precedes(e, s) for e in failed)]
    if caught and (failed or not signals):
        return _told(ending, caught[-1])
    if vague := ending.said(Role.VAGUE):
        return _told(ending, vague[0])
    if failed or echoes:
        warned = (Role.ROOT, Role.NETWORK)
        for error in reversed(ending.errors):
            if error.message.role in warned and (error.frames or error.message.summary):
                return _told(ending, error)
    if signals:
        return _told(ending, min(signals, key=lambda e: e.message.reason is not Reason.CANCELLED))
    hints = ending.said(Role.HINT)
    if children := [e for e in hints if e.message is not UNKNOWN_ERROR]:
        return _told(ending, children[0])
    if not echoes and (aborted := [e for e in failed if e.code == -6]):
        return _killed(ending, aborted)
    if not (failed or echoes) and (ended := [e for e in ending.exits if not e.stopped]):
        return _killed(ending, ended)
    hints = [e for e in hints if ending.exits or _is_last(ending, e)]
    return _unknown(ending, echoes, failed, hints) if echoes or failed or hints else None


def _stuck_in_leaving(ending: Ending, error: Error) -> bool:
    """A victim's watchdog often gets stuck while it aborts the collective that timed out."""
    stuck = error.message.reason is Reason.STUCK_RANK
    return stuck and ending.rank_of(error.speaker) in ending.victims


def _precedes(ended: Exit, error: Error) -> bool:
    one, other = ended.line, error.line
    return one.file == other.file and (one.number or 0) < (other.number or 0)


def _is_last(ending: Ending, error: Error) -> bool:
    log = next(log for log in ending.logs if log.name == error.line.file)
    return log.last_number - (error.line.number or 0) < LAST_WORDS


def _unprovoked(ending: Ending, killed: list[Exit]) -> list[Exit]:
    """Without the kills with which a launcher or the scheduler cleaned up."""
    cleaning: dict[str, int] = {}
    for error in ending.said(Role.STOP, Role.SIGNAL):
        cleaning.setdefault(error.line.file, error.line.number or 0)
    for ended in ending.exits:
        if ended.code > 0 or ended.code == -6:
            number = ended.line.number or 0
            cleaning[ended.line.file] = min(cleaning.get(ended.line.file, number), number)

    def provoked(ended: Exit) -> bool:
        late = (ended.line.number or 0) > cleaning.get(ended.line.file, 1 << 62)
        # torchrun says itself which workers it stopped.
        return ended.stopped or (late and ended.pid is None and ended.code == -9)

    victims = ending.victims
    return [e for e in killed if not provoked(e) and ending.rank_of(e.speaker) not in victims]


def _first(errors: list[Error]) -> Error:
    first = errors[0]
    if first.message is not PLAIN_EXCEPTION:
        # A logger may mention an error that the job got over, before the one that ended it.
        fatal = next((e for e in errors if e.uncaught), first)
        apart = (fatal.line.number or 0) - (first.line.number or 0) > QUIET_LINES
        first = fatal if (first.frames or apart) and not first.uncaught else first
        # The peers of a GPU that fails report vaguer errors of their own.
        vague = (first.message.reason, first.message.cause) == (Reason.GPU_FAULT, "unknown")
        return next((e for e in errors if vague and e.message.cause == "node"), first)
    # The order of separate files means nothing, and a message can go on over several lines.
    better = (
        error
        for error in errors
        if error.message not in (PLAIN_EXCEPTION, MISMATCH)
        and (error.line.file != first.line.file or error.speaker == first.speaker)
    )
    return next(better, first)


def _alike(error: Error, other: Error) -> bool:
    if error.message is not other.message:
        return False
    if error.message is not PLAIN_EXCEPTION:
        return True
    places = {own_frame(e.frames) for e in (error, other) if e.frames and not e.mixed}
    return error.exception == other.exception and len(places) <= 1


def _told(ending: Ending, error: Error, otherwise: set[int] | None = None) -> Explanation:
    message = error.message
    alike = [e for e in ending.errors if _alike(error, e) and e.harmless <= error.harmless]
    alike = [e for e in alike if not _stuck_in_leaving(ending, e)]
    ranks: set[int] = set()
    if message.names_culprit:
        ranks = ending.ranks_of(alike) or otherwise or _exited_with(ending, alike)
    elif message is MISMATCH:
        ranks = set(mismatched_ranks(alike))
    traced = _traced(ending, error, alike, ranks)
    where = location(traced.frames) if traced else None
    who = name_ranks(ranks, "the job")
    at = f" at {where}" if where else ""
    if message is MISMATCH and ranks:
        summary = f"{who} called another collective than the rest{at}"
    elif message.summary:
        summary = message.summary.format(who=who) + (f" ({where})" if where else "")
    else:
        name, _, words = error.text.partition(":")
        words = shortened(words.strip(), QUOTED_CHARACTERS)
        summary = f"{who} raised {name.rpartition('.')[2]}{at}{': ' * bool(words)}{words}"
    advice = message.advice
    if message is PLAIN_EXCEPTION and ending.victims - ranks:
        advice += f" The errors of {name_ranks(ending.victims - ranks)} are only its echoes."
    local = message.names_culprit or message.role is Role.NETWORK
    code_line = traced.code_line if traced else None
    return Explanation(
        message.reason,
        message.cause,
        sentence(summary),
        advice,
        tuple(sorted(ranks)),
        where,
        tuple(dict.fromkeys(filter(None, (error.line, code_line)))),
        tuple({e.speaker.host for e in alike if e.speaker.host and local}),
    )


def _traced(ending: Ending, error: Error, alike: list[Error], ranks: set[int]) -> Error | None:
    """The traceback that shows where it happened."""
    if error.message.role is Role.SIGNAL or not (error.message.names_culprit or ranks):
        return None
    others = [e for e in ending.errors if e.uncaught and e.speaker == error.speaker]
    tangled = any(e.mixed and not _alike(error, e) for e in ending.errors)
    for each in (error, *alike, *(others if error.message.role is Role.ROOT else ())):
        theirs = error.message.names_culprit or ending.rank_of(each.speaker) in ranks
        echo = each.message.role in (Role.ECHO, Role.TIMEOUT)
        if each.code_line and theirs and not echo and not (each.mixed and tangled):
            return each
    return None


def _exited_with(ending: Ending, errors: list[Error]) -> set[int]:
    """Whose tracebacks these are, where they have no prefix, by the launcher's exit codes."""
    failed = ending.ranks_of([e for e in ending.exits if e.code > 0]) - ending.victims
    nameless = [e for e in ending.errors if e.uncaught and ending.rank_of(e.speaker) is None]
    ours = [e for e in nameless if any(e is error for error in errors)]
    others = [e for e in nameless if e.message.role is not Role.SIGNAL and not _alike(errors[0], e)]
    if others and not (len(failed) == 1 and ours and nameless[0] is ours[0]):
        return set()
    return failed if len(failed) <= max(len(ours), 1) else set()


def _stopped(stops: list[Error]) -> Explanation:
    # Slurm gives the reason on the job's line, and not always on its steps'.
    stop = min(stops, key=lambda error: error.message.reason is Reason.CANCELLED)
    message = stop.message
    return Explanation(
        message.reason,
        message.cause,
        sentence(message.summary),
        message.advice,
        evidence=(stop.line,),
        hosts=tuple({host for e in stops for host in _FAILED_NODE.findall(e.text)}),
    )


def _out_of_memory(ending: Ending, error: Error, killed: list[Exit]) -> Explanation:
    workers = [e for e in ending.said(Role.ROOT) if e.message.reason is error.message.reason]
    ranks = ending.ranks_of(killed) or ending.ranks_of(workers)
    return Explanation(
        error.message.reason,
        error.message.cause,
        sentence(error.message.summary.format(who=name_ranks(ranks, "the job"))),
        error.message.advice,
        tuple(sorted(ranks)),
        evidence=tuple(dict.fromkeys([error.line, *(e.line for e in killed[:2])])),
        hosts=tuple({e.speaker.host for e in killed if e.speaker.host}),
    )


def _killed(ending: Ending, killed: list[Exit]) -> Explanation:
    number = -killed[0].code
    killed = [e for e in killed if e.code == -number]
    ranks = ending.ranks_of(killed)
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    native = number in (4, 6, 8, 11)
    who = name_ranks(ranks, "a process of the job")
    outside = "Something outside the job sent it. Ask the scheduler why the job ended."
    return Explanation(
        Reason.KILLED,
        "code" if native else "unknown",
        sentence(f"{who} {'were' if len(ranks) > 1 else 'was'} killed by {name}"),
        _NATIVE_ADVICE if native else _SIGNAL_ADVICE.get(number, outside),
        tuple(sorted(ranks)),
        evidence=tuple(e.line for e in killed[:3]),
        hosts=tuple({e.speaker.host for e in killed if e.speaker.host}),
    )


def _unknown(
    ending: Ending, echoes: list[Error], failed: list[Exit], hints: list[Error]
) -> Explanation:
    # A rank that left without a word, while others lost their connection to it.
    silent = ending.ranks_of(failed) - ending.victims
    all_named = all(ending.rank_of(e.speaker) is not None for e in echoes if e.frames)
    ranks = silent if echoes and all_named and len(silent) == 1 else set()
    advice = "Look at the output of every node, standard error included."
    if ranks:
        summary = f"{name_ranks(ranks)} exited without an error message, and the others lost it"
    elif echoes:
        summary = "a rank went away, and these lines hold only the other ranks' echoes of that"
    elif failed:
        code = failed[0].code
        summary = f"a process ended with exit code {code}, and no error that we know says why"
    else:
        summary, advice = "the log ends with an error that we do not know", "Read its last lines."
    lines = [e.line for told in (hints[-2:], echoes[:1], failed[:1]) for e in told]
    return Explanation(
        Reason.UNKNOWN,
        "unknown",
        sentence(summary),
        advice,
        tuple(ranks),
        evidence=tuple(dict.fromkeys(lines)),
    )
