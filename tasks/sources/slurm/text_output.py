"""Reads `scontrol -d show job`, `scontrol show node` and `sacct --parsable2`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from tasks.sources.errors import SourceError
from tasks.sources.slurm import fields
from tasks.sources.slurm.records import Job, SlurmNode

_PAIR = re.compile(r"(?:^|(?<=\s))([A-Za-z][\w/:]*)=(\S*)")
_GRES_LINE = re.compile(r"\sNodes=(\S+) CPU_IDs=\S* Mem=\S* GRES(?:_IDX)?=(\S*)")
# The name is the user's text, so it may hold anything that looks like a field.
_JOB_HEAD = re.compile(
    r"(?P<ids>JobId=.*?) (?:Job)?Name=(?P<name>.*?)\s+(?:SLUID=\S+\s+)?"
    r"(?P<rest>UserId=\S+\(\d+\) GroupId=(?!.*?UserId=\S+\(\d+\) GroupId=.*?\sCommand=).*)",
    re.DOTALL,
)


def _records(output: str, first_key: str) -> list[str]:
    starts = [match.start() for match in re.finditer(rf"^{first_key}=", output, re.MULTILINE)]
    return [output[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _pairs(record: str) -> dict[str, str]:
    """The first value of each key: users' text comes after what Slurm itself says."""
    return dict(reversed(_PAIR.findall(record)))


def _rest_of_line(record: str, key: str) -> str:
    match = re.search(rf"\s{key}=(.*?)(?= Std(?:Err|In|Out)=|$)", record, re.MULTILINE)
    return fields.text(match[1]) if match else ""


def time_of(value: str, zone: tzinfo | None) -> int | None:
    """Slurm prints local time without a zone. `zone` None is this machine's."""
    if not fields.text(value):
        return None
    if value.isdecimal():
        return int(value) or None
    moment = datetime.fromisoformat(value)
    return int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp())


def exit_of(value: str) -> tuple[int | None, int]:
    code, _, signal = value.partition(":")
    return int(code) if code.isdecimal() else None, int(signal) if signal.isdecimal() else 0


def held_gres(record: str) -> list[tuple[list[str], str]]:
    return [(fields.hosts(nodes), gres) for nodes, gres in _GRES_LINE.findall(record)]


def read_jobs(output: str, zone: tzinfo | None = UTC) -> list[Job]:
    """For saved output only. A line break in a user's text that upsets the records is refused."""
    jobs: dict[str, Job] = {}
    for record in _records(output, "JobId") if "JobId=" in output else ():
        if not (head := _JOB_HEAD.match(record)):
            raise _in_doubt(record, "is cut short")
        own_words = re.split(r"\s(?:Command|WorkDir)=", head["rest"], maxsplit=1)[0]
        row = _pairs(f"{head['ids']} {own_words}")
        if row["JobId"] in jobs:
            raise _in_doubt(record, "is listed twice")
        exit_code, signal = exit_of(row.get("ExitCode", ""))
        tres = (fields.text(row.get(key)) for key in ("AllocTRES", "TRES", "ReqTRES"))
        job = Job(
            id=row["JobId"],
            array_id=fields.array_id(
                row.get("ArrayJobId"),
                row.get("ArrayTaskId", ""),
                row.get("HetJobId"),
                row.get("HetJobOffset"),
            ),
            name=head["name"][: fields.MAX_TEXT],
            user=row["UserId"].rpartition("(")[0],
            account=fields.text(row.get("Account")),
            partition=fields.text(row.get("Partition")),
            comment=_rest_of_line(head["rest"], "Comment"),
            state=row.get("JobState", ""),
            reason=fields.text(row.get("Reason")),
            exit_code=exit_code,
            signal=signal,
            submitted=time_of(row.get("SubmitTime", ""), zone),
            started=time_of(row.get("StartTime", ""), zone),
            ended=time_of(row.get("EndTime", ""), zone),
            nodes=fields.hosts(row.get("NodeList", "")),
            gpus=fields.tres_gpus(next(filter(None, tres), "")),
        )
        per_node = _pairs(head["rest"]).get("TresPerNode", "")
        jobs[job.id] = fields.finish(job, held_gres(own_words), per_node)
    return list(jobs.values())


def _in_doubt(record: str, why: str) -> SourceError:
    return SourceError(
        f"{record.split()[0][:40]!r} {why}, as when a job's name or comment holds a line break. "
        "Save `squeue --json` instead, or report without --file."
    )


def read_nodes(output: str, zone: tzinfo | None = UTC) -> list[SlurmNode]:
    nodes = []
    for record in _records(output, "NodeName") if "NodeName=" in output else ():
        row = _pairs(record)
        flags = {word.rstrip("*~#!%$@^-") for word in row.get("State", "").split("+")}
        said = re.search(r"\sReason=(.*?)(?: \[([^\[\]]*)@([0-9T:-]+)\])?$", record, re.MULTILINE)
        reason, by, at = said.groups("") if said else ("", "", "")
        nodes.append(
            SlurmNode(
                name=row["NodeName"],
                address=fields.text(row.get("NodeAddr")),
                state=fields.node_state(row.get("State", "").split("+")),
                reason=fields.text(reason),
                is_out=any(word.startswith(("DRAIN", "DOWN", "FAIL")) for word in flags),
                is_busy=bool(flags & {"ALLOCATED", "MIXED", "COMPLETING"}),
                reason_by=by,
                reason_at=time_of(at, zone),
                partitions=[name for name in fields.text(row.get("Partitions")).split(",") if name],
                cpus=int(row.get("CPUTot") or 0),
                memory_bytes=int(row.get("RealMemory") or 0) * fields.MEBIBYTE,
                gpus=fields.gres_gpus(row.get("Gres", ""))[0],
            )
        )
    return nodes


def accounting_rows(output: str) -> Iterator[dict[str, str]]:
    """Rows by the header's names. The delimiter is the header's, and a field may span lines."""
    header, _, body = output.partition("\n")
    between = re.search(r"[^A-Za-z]+", header) if "State" in header else None
    if not between:
        raise ValueError("sacct's output has no header line.")
    # Ours holds letters, so that no job's name can contain it: it is what follows "JobID".
    own = re.match(r"JobID(\|.*?\|)JobIDRaw", header)
    delimiter = own[1] if own else between[0]
    names = header.split(delimiter)
    row = ""
    for line in body.split("\n"):
        row = f"{row}\n{line}" if row else line
        values = row.split(delimiter)
        if len(values) > len(names):
            raise ValueError(f"A field holds sacct's delimiter {delimiter!r}: use --delimiter.")
        if len(values) == len(names):
            yield dict(zip(names, values, strict=True))
            row = ""
    if row.strip():
        raise ValueError("sacct's output ends in the middle of a row.")


def read_accounting(output: str, zone: tzinfo | None = UTC) -> list[Job]:
    jobs = []
    for row in accounting_rows(output):
        shown = row.get("JobID", "")
        raw = row.get("JobIDRaw") or shown
        # Steps end in `.batch` or `.0`. Without JobIDRaw, an array's part has no id of its own.
        if not raw.isdecimal():
            continue
        state = row["State"].partition(" ")[0].rstrip("+")
        exit_code, signal = exit_of(row.get("ExitCode", ""))
        job = Job(
            id=raw,
            array_id=shown if shown != raw else "",
            name=row.get("JobName", "")[: fields.MAX_TEXT],
            user=fields.text(row.get("User")),
            account=fields.text(row.get("Account")),
            partition=fields.text(row.get("Partition")),
            comment=fields.text(row.get("Comment")),
            state=state,
            exit_code=exit_code,
            signal=signal,
            submitted=time_of(row.get("Submit", ""), zone),
            started=time_of(row.get("Start", ""), zone),
            ended=time_of(row.get("End", ""), zone),
            nodes=fields.hosts(row.get("NodeList", "")),
            gpus=fields.tres_gpus(row.get("AllocTRES") or row.get("ReqTRES", "")),
        )
        jobs.append(fields.finish(job))
    return jobs
