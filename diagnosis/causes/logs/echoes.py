"""Tells a victim's error by its circumstances, where its words are not known as an echo."""

import re

from diagnosis.causes.explanation import Reason
from diagnosis.causes.frames import waits_for_peers
from diagnosis.causes.logs.ending import Ending
from diagnosis.causes.logs.messages import NODE_FAILURE, PLAIN_EXCEPTION, Role
from diagnosis.causes.logs.records import Error, Exit

# No library says with one of these that it has lost a peer.
_MISTAKE = re.compile(
    r"(?:Value|Key|Index|Type|Attribute|Name|UnboundLocal|Assertion|ZeroDivision|FileNotFound"
    r"|ModuleNotFound|Import|Syntax|NotImplemented)Error\b"
)
_SOME_GPU = (Reason.GPU_FAULT, "unknown")


def without_echoes(ending: Ending, errors: list[Error], killed: list[Exit]) -> list[Error]:
    """A death can make another rank raise, while an exception kills only through a launcher."""
    raisers = ending.ranks_of(errors)
    deaths = [death for death in killed if _of_another(ending, death, raisers)]
    if deaths and deaths[0] is next(e for e in ending.exits if not e.stopped) and _alone(ending):
        return [error for error in errors if not _is_vague(error)]
    lost_node = any(error.message is NODE_FAILURE for error in ending.said(Role.STOP))
    if deaths or lost_node or ending.said(Role.MEMORY):
        return [e for e in errors if not _is_vague(e) or _MISTAKE.match(e.text)]
    if not any(error.uncaught and _MISTAKE.match(error.text) for error in errors):
        return errors
    waiting = {
        error.text
        for error in errors
        if error.message is PLAIN_EXCEPTION and not _MISTAKE.match(error.text)
        if waits_for_peers(error.frames)
    }
    return [error for error in errors if error.text not in waiting]


def _is_vague(error: Error) -> bool:
    message = error.message
    return message is PLAIN_EXCEPTION or (message.reason, message.cause) == _SOME_GPU


def _alone(ending: Ending) -> bool:
    """Whether one launcher saw every exit, so that their order means something."""
    hosts = {each.speaker.host for each in ending.exits} - {""}
    return len(hosts) <= 1 and len({(e.speaker.log, e.speaker.task) for e in ending.exits}) == 1


def _of_another(ending: Ending, death: Exit, raisers: set[int]) -> bool:
    rank = ending.rank_of(death.speaker)
    if rank is None:  # DeepSpeed names no rank, and gives the code of the first to end.
        return "exits with return code" in death.line.text
    return rank not in raisers and (bool(raisers) or any(e.code > 0 for e in ending.exits))
