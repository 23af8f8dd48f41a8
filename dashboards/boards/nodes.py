"""The list of nodes, and those that fail again and again."""

from dataclasses import replace
from functools import cached_property

from dashboards.boards.base import NODE, equals
from dashboards.boards.gpus import FAULTS_SHOWN_SECONDS, GpuDashboard, node_figures
from dashboards.counts import BACKFILL_SECONDS
from dashboards.faults import events_in
from dashboards.figures import Column, Record, Stat, Table, notice
from monitoring.events.searched import search_node
from repairs import offenders
from repairs.faults import grave, summary_of
from repairs.service import services_of
from tasks.access import visible_nodes

FAILURES = (
    "A failure is a fault of a GPU or an NVSwitch, an RDMA link going down or the node not being "
    "ready. Those less than an hour apart are one."
)


class NodesDashboard(GpuDashboard):
    id = "nodes"
    default_range = ("Last 30 days", FAULTS_SHOWN_SECONDS)
    from_events = "failures"

    def stats(self) -> list[Stat]:
        return []

    def tables(self) -> list[Table]:
        return [
            Table(
                "repeated_failures",
                "Repeat offenders",
                "Nodes that failed more than once in this range"
                + (", or where tasks fail or lag beyond chance" if self.is_admin else "")
                + f". {FAILURES}",
                (
                    NODE,
                    Column("service", "Service", "status", of_now=True),
                    Column("evidence", "Evidence", "prose"),
                    Column("last_failure_at", "Last failure", "time"),
                    Column("last_failure", "What happened last", "prose"),
                ),
                lambda: sorted(
                    (row for row in self._rows if row["_is_offender"]),
                    key=lambda row: (-row["score"], row["node"]),
                ),
                "No node stands out in this range.",
                shown=5,
            ),
            Table(
                "nodes",
                "Nodes",
                "Status is the scheduler’s. Health is that of the node’s worst GPU."
                + ("" if self.is_admin else " You see readings while one of your tasks is on it."),
                (
                    replace(NODE, below="address"),
                    Column("status", "Status", "status", below="_why", of_now=True),
                    Column("service", "Service", "status", below="service_reason", of_now=True),
                    Column("health", "GPU health", "status"),
                    Column("gpu_model", "GPU model"),
                    Column("gpus", "GPUs", "count"),
                    Column("gpus_allocated", "Allocated", "count"),
                    Column("gpu_utilization", "Utilization", "meter"),
                    Column("cpu_cores", "Cores", "count"),
                    Column("memory_bytes", "Memory", "bytes"),
                    Column("failures", "Failures", "count"),
                ),
                lambda: self._rows,
                "No node is known yet. Nodes appear once Prometheus has their exporters’ metrics.",
                shown=50,
                filters={
                    "health": equals("health"),
                    "status": equals("status"),
                    "service": equals("service"),
                },
            ),
        ]

    def notices(self) -> list[Record]:
        told = super().notices()
        return [*told, notice("note", self._unsearched)] if self._unsearched else told

    @cached_property
    def _unsearched(self) -> str:
        """The worker searches only the last week. Who asks for a range gets the rest searched."""
        question = self.question
        end = min(question.at, question.now - BACKFILL_SECONDS)
        is_asked = "start" in question.kept and question.start < end and self.is_admin
        return search_node(self.cluster, "", question.start, end) if is_asked else ""

    @cached_property
    def _rows(self) -> list[Record]:
        question, _ = self.question, self._unsearched
        states = {state.name: state for state in self.nodes}
        events = self.seen(events_in(self.cluster, question.start, question.at).filter(grave()))
        odds = (
            offenders.odds_in(self.cluster, question.start, question.at)
            if self.is_admin
            else ({}, {})
        )
        records = offenders.records(events, odds)
        nodes = list(visible_nodes(question.person).filter(cluster=self.cluster))
        services = services_of(nodes)
        return [
            {"id": node.pk, "node": node.shown_name, "_node_url": f"/nodes/{node.pk}/"}
            | node_figures(node, states.get(node.name))
            | {"service": services[node.pk].state.value, "service_reason": services[node.pk].reason}
            | {"_why": "" if node.status == "drain" else node.status_reason}
            | _against(records[node.name])
            for node in nodes
        ]


def _against(record: offenders.Record) -> Record:
    last = record.events[-1:]
    return {
        "failures": record.failures,
        "last_failure_at": last[0].time if last else None,
        "last_failure": summary_of(last) if last else "",
        "score": round(record.score, 1),
        "evidence": " ".join(record.evidence),
        "_is_offender": record.is_offender,
    }
