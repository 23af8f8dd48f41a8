"""Every rank that reports a timeout is a victim. This looks for the rank that they waited for."""

import re

from diagnosis.causes.explanation import (
    Explanation,
    Reason,
    name_ranks,
    odd_ones_out,
    sentence,
)
from diagnosis.causes.logs.ending import Ending
from diagnosis.causes.logs.messages import MISMATCH, Role
from diagnosis.causes.logs.records import Error

_WORK = re.compile(r"SeqNum=(\d{1,18}), OpType=(\w+)(?:, NumelIn=(\d+))?")
_COUNTS = re.compile(
    r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,18}), last completed (?:NCCL )?work: (-?\d{1,18})"
)
_GROUP = re.compile(r"\[PG (?:ID )?(\d+) ")
_BARRIER = re.compile(r"Ranks? (\d{1,7}(?:, \d{1,7})*) failed to pass monitoredBarrier")
_FINGERPRINT = re.compile(
    r"Rank (\d{1,7}) is running collective: CollectiveFingerPrint\((?:SequenceNumber=\d+,? ?)?"
    r"(OpType=\w+(?:, TensorShape=\[[^\]]*\])?)"
)
_ONLY_TOLD = re.compile(r"Received a (?:dump|timeout) signal|Observed flight recorder dump")
_UNEQUAL_BY_DESIGN = ("ALLTOALL", "GATHER", "SCATTER", "COALESCED")
_TAKE_STACKS = (
    "A log cannot show where a rank is stuck. Take every rank's stack during the hang, or give "
    "the flight recorder's dumps to `trainvitals explain`."
)


def explain_timeout(ending: Ending) -> Explanation:
    reports = ending.said(Role.TIMEOUT)
    # A rank that was only told to dump its records has not timed out itself.
    waiting = [e for e in ending.said(Role.TIMEOUT, Role.ECHO) if not _ONLY_TOLD.search(e.text)]
    victims = ending.ranks_of(waiting) | ending.ranks_of([e for e in ending.exits if e.code == -6])
    first = next((e for e in reports if not _ONLY_TOLD.search(e.text)), reports[0])
    if mismatch := _mismatch(ending, reports):
        return mismatch
    behind = _behind(ending, reports, victims)
    named = {
        int(r) for e in reports for ranks in _BARRIER.findall(e.text) for r in ranks.split(",")
    }
    silent = _silent(ending, waiting, victims)
    ranks = named or set(behind) or (silent if _seen_to_the_end(ending, silent) else set())
    waiters = name_ranks(victims - ranks, "the ranks")
    if ranks:
        summary = f"{name_ranks(ranks)} never reached a collective, in which {waiters} timed out"
        advice = f"Find what kept {name_ranks(ranks)} busy. {_TAKE_STACKS}"
    else:
        summary = (
            f"{waiters} timed out in a collective, and the log does not show whose fault it is"
        )
        hint = f"It holds nothing of {name_ranks(silent)}: if it is whole, look there first. "
        advice = hint * bool(silent) + _TAKE_STACKS
    of_culprits = [e.line for e in ending.exits if ending.rank_of(e.speaker) in ranks]
    return Explanation(
        Reason.COLLECTIVE_TIMEOUT,
        "unknown",
        sentence(summary),
        advice,
        tuple(sorted(ranks)),
        evidence=(first.line, *[e.line for e in behind.values()][:3], *of_culprits[:3]),
    )


def mismatched_ranks(errors: list[Error]) -> tuple[int, ...]:
    """From the fingerprints that TORCH_DISTRIBUTED_DEBUG=DETAIL prints."""
    calls = {int(rank): call for e in errors for rank, call in _FINGERPRINT.findall(e.text)}
    return odd_ones_out(calls)


def _groups(reports: list[Error]) -> set[str]:
    own = (e for e in reports if not _ONLY_TOLD.search(e.text))
    return {found[1] for e in own if (found := _GROUP.search(e.text))}


def _works(ending: Ending, reports: list[Error]) -> dict[int, tuple[Error, re.Match[str]]]:
    """Each rank's first collective that timed out."""
    works: dict[int, tuple[Error, re.Match[str]]] = {}
    for error in reports:
        rank, work = ending.rank_of(error.speaker), _WORK.search(error.text)
        if rank is not None and work:
            works.setdefault(rank, (error, work))
    return works


def _mismatch(ending: Ending, reports: list[Error]) -> Explanation | None:
    works = _works(ending, reports)
    kinds = {work[2] for _, work in works.values()}
    numbers = {work[1] for _, work in works.values()}
    # Other groups share their number with their siblings, whose collectives rightly differ.
    if len(numbers) != 1 or _groups(reports) - {"0"} or kinds & {"SEND", "RECV"}:
        return None
    calls = {
        rank: (work[2], None if work[2].startswith(_UNEQUAL_BY_DESIGN) else work[3])
        for rank, (_, work) in works.items()
    }
    if len(set(calls.values())) < 2:
        return None
    ranks = odd_ones_out(calls)
    examples = {call: works[rank][0].line for rank, call in reversed(calls.items())}
    summary = f"{name_ranks(ranks)} called another collective than the rest"
    return Explanation(
        MISMATCH.reason,
        MISMATCH.cause,
        sentence(summary if ranks else MISMATCH.summary),
        MISMATCH.advice,
        ranks,
        evidence=tuple(examples.values())[:4],
    )


def _behind(ending: Ending, reports: list[Error], victims: set[int]) -> dict[int, Error]:
    """The ranks that have finished all they began, and never began what the others wait in."""
    groups = _groups(reports) or {"0"}
    awaited = [int(work[1]) for _, work in _works(ending, reports).values()]
    if len(groups) > 1 or not awaited:
        return {}
    behind = {}
    for error in reports:
        counts, group = _COUNTS.search(error.text), _GROUP.search(error.text)
        rank = ending.rank_of(error.speaker)
        if not (counts and group and group[1] in groups) or rank is None or rank in victims:
            continue
        if counts[1] == counts[2] and int(counts[1]) < min(awaited):
            behind[rank] = error
    # Where most are behind, the few that ran ahead may as well be wrong.
    return behind if len(behind) <= len(victims) else {}


def _seen_to_the_end(ending: Ending, ranks: set[int]) -> bool:
    """Whether their timeouts would show. A rank may only be missing from a part of a log."""
    stopped = ending.ranks_of([e for e in ending.exits if e.code < 0])
    unseen = ranks - stopped - ending.victims - {ending.rank_of(e.speaker) for e in ending.logs}
    # Older torchruns leave the workers that they stopped out of their summary.
    listed = {e.pid for e in ending.exits if e.final}
    unlisted = sum(len(log.stopped_pids - listed) for log in ending.logs) if listed else 0
    return len(unseen) in (0, unlisted)


def _silent(ending: Ending, waiting: list[Error], victims: set[int]) -> set[int]:
    """The few ranks that report no wait, where all the others are known to have."""
    if any(ending.rank_of(error.speaker) is None for error in waiting if error.frames):
        return set()
    listed = ending.ranks_of([e for e in ending.exits if e.final])
    heard = listed | victims | ending.victims
    if not victims or max(heard) > 1 << 20:
        return set()
    silent = set(range(min(heard), max(heard) + 1)) - victims
    # A rank that says it has unfinished collectives is waiting too.
    for error in ending.said(Role.TIMEOUT):
        if (counts := _COUNTS.search(error.text)) and counts[1] != counts[2]:
            silent.discard(ending.rank_of(error.speaker))
    if silent <= listed:
        return silent if len(silent) <= max(1, len(heard) // 4) else set()
    return silent if len(silent) == 1 and len(victims) >= 3 and min(heard) == 0 else set()
