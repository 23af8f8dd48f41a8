"""Reading a job's results: counted, grouped by output, and as a spreadsheet."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from django.db.models import Count, QuerySet

from jobs.models import Job, Result

# Problems first.
STATUS_ORDER = (
    *("failed", "timed-out", "unknown", "unreachable", "skipped", "cancelled"),
    *("running", "pending", "succeeded"),
)
CSV_COLUMNS = (
    *("node", "status", "exit_code", "message", "started_at", "ended_at"),
    *("stdout", "stderr", "cut_bytes"),
)


@dataclass(frozen=True)
class Group:
    """Nodes whose status, exit code and output are the same."""

    status: str
    exit_code: int | None
    message: str
    digest: str
    example_id: int
    nodes: list[str]


def counts_by_job(jobs: Iterable[Job]) -> dict[int, Counter[str]]:
    jobs = list(jobs)
    once = [job.pk for job in jobs if job.runs_once_later]
    firings = Job.objects.filter(parent__in=once, origin=Job.Origin.SCHEDULE)
    holder = {job.pk: job.pk for job in jobs} | dict(firings.values_list("parent", "pk"))
    rows = Result.objects.filter(job__in=holder.values()).order_by().values_list("job", "status")
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for job_id, status, count in rows.annotate(Count("id")):
        counts[job_id][status] = count
    return {job_id: counts[holding] for job_id, holding in holder.items()}


def ordered(counts: Counter[str]) -> list[tuple[str, int]]:
    return [(status, counts[status]) for status in STATUS_ORDER if counts[status]]


def grouped(results: QuerySet[Result]) -> list[Group]:
    groups: dict[tuple[str, int | None, str, str], Group] = {}
    fields = "status", "exit_code", "message", "output_digest", "pk", "node_name"
    for status, code, message, digest, pk, node in results.values_list(*fields):
        key = status, code, message, digest
        groups.setdefault(key, Group(*key, pk, [])).nodes.append(node)
    return sorted(groups.values(), key=lambda g: (STATUS_ORDER.index(g.status), -len(g.nodes)))


def csv_rows(results: QuerySet[Result]) -> Iterator[Iterable[object]]:
    """A few rows are in memory at a time: a thousand nodes can print a gigabyte."""
    yield CSV_COLUMNS
    ids = list(results.values_list("pk", flat=True))
    for start in range(0, len(ids), 25):
        some = Result.objects.filter(pk__in=ids[start : start + 25])
        yield from some.values_list("node_name", *CSV_COLUMNS[1:])
