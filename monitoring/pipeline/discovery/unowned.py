"""Busy GPUs that belong to no task, and why."""

from collections import Counter, defaultdict
from typing import Any

from monitoring import conf
from monitoring.attribution.placements import GpuName
from monitoring.catalogue.vendors import Gpu, gpu_of
from monitoring.catalogue.vendors.record import Vendor
from monitoring.frames.rows import Row
from monitoring.frames.samples import Labels
from monitoring.pipeline.discovery.holdings import Card, card_key, is_lent, owner_of
from monitoring.pipeline.discovery.span import Reading
from tasks.models import Pod

SHOWN_NODES = 8


def find_unowned(reading: Reading) -> list[dict[str, Any]]:
    """Return `{reason, count, nodes, advice}` for each reason and vendor."""
    cluster, queries = reading.cluster, reading.queries
    workloads, hosts = queries.survey.workloads, queries.survey.hosts
    if not _may_have_any(reading):
        return []
    by_key = {(card.origin, card.uuid, card.index): card for card in reading.cards}
    busy: dict[tuple[Card, str], None] = {}
    owned, idle_percent = set(), conf.IDLE_BELOW_PERCENT.value
    for labels, percent in queries.utilization(recent=True):
        said = gpu_of(labels)
        if card := by_key.get(card_key(labels, said, hosts)):
            device = (card, said.mig)
            if _is_owned(reading, labels, said):
                owned.add((card.uuid or card, device[1]))
            elif percent > idle_percent:
                busy[device] = None
    # Two scrape jobs may show one card twice.
    devices = {(card.uuid or card, instance): (card, instance) for card, instance in busy}
    unlabelled = [device for key, device in devices.items() if key not in owned]
    if not unlabelled:
        return []

    frozen = {by_key.get(card_key(each, gpu_of(each), hosts)) for each in queries.off_the_bus()}
    placed: defaultdict[str, set[GpuName]] = defaultdict(set)
    unnamed: Counter[str] = Counter()
    running = Pod.objects.filter(task__cluster=cluster, ended_at=None, started_at__isnull=False)
    for node, gpus, count in running.values_list("node__name", "gpus", "gpu_count"):
        placed[node].update(GpuName.parse(str(gpu)) for gpu in gpus)
        unnamed[node] += max(0, (count or 0) - len(gpus))
    slurm_nodes = set(cluster.nodes.exclude(partitions=[]).values_list("name", flat=True))
    labelled = {held.card.origin for held in reading.holdings}
    has_kubernetes = bool(queries.survey.findings.identities.get("kube_node_info"))
    names_pods = any(held.owner.pod for held in reading.holdings)
    found: defaultdict[tuple[str, Vendor], list[str]] = defaultdict(list)
    for card, instance in unlabelled:
        node, said = reading.machines.node_of(card), card.said
        row = Row(node, card.index, instance, card.uuid, said.minor)
        if card in frozen or any(name.matches(row) for name in placed[node]):
            continue
        in_pod = "pod" in card.labels or names_pods or has_kubernetes
        kubernetes = in_pod and node not in slurm_nodes
        tells_owners = card.origin in labelled or node in slurm_nodes or (kubernetes and names_pods)
        # A pod there holds GPUs that nothing names, so this may be one of them.
        asked_for = unnamed[node] > 0
        unnamed[node] -= 1
        if is_lent(card.labels, workloads):
            reason = "lent"
        elif instance:
            reason = "mig"
        elif tells_owners and not asked_for:
            reason = "outside"
        else:
            reason = "no-pod-labels" if kubernetes else "no-job-labels"
        found[reason, said.vendor].append(node)
    return [
        {
            "reason": reason,
            "count": len(nodes),
            "nodes": sorted(set(nodes))[:SHOWN_NODES],
            "node_count": len(set(nodes)),
            "advice": _advice(vendor)[reason],
        }
        for (reason, vendor), nodes in sorted(found.items(), key=lambda item: item[0][0])
    ]


def _is_owned(reading: Reading, labels: Labels, said: Gpu) -> bool:
    owner = owner_of(labels, said, reading.queries.survey.workloads)
    return owner is not None and owner not in reading.exporters


def _may_have_any(reading: Reading) -> bool:
    """Whether any series without an owner was busy when last seen, however long ago."""
    idle_percent = conf.IDLE_BELOW_PERCENT.value
    last = reading.queries.utilization(recent=False)
    busy = {id(labels): labels for labels, percent in last if percent > idle_percent}
    return not all(_is_owned(reading, labels, gpu_of(labels)) for labels in busy.values())


def _advice(vendor: Vendor) -> dict[str, list[str]]:
    """For each reason: why, the remedy, and text to copy."""
    return {
        "no-job-labels": [
            f"{vendor.exporter} names no job or pod for them.",
            "With Slurm, report from a login node or install the prolog and epilog. "
            "Without a scheduler, start training with `trainvitals-agent run`.",
            vendor.job_labels,
        ],
        "no-pod-labels": [
            f"{vendor.exporter} does not say which pod holds them.",
            "Turn on its Kubernetes mapping, and check that no relabelling drops `pod` or "
            "`exported_pod`.",
            vendor.pod_labels,
        ],
        "lent": [
            f"{vendor.exporter} names a pod that only holds them for others: a scheduler's "
            "reservation for fractions of a GPU, or Slurm's node daemon.",
            "Add Kubernetes as a task source to list the pods that share them. With Slurm, "
            "install the prolog and epilog.",
            "",
        ],
        "mig": [
            f"They are MIG instances, for which {vendor.exporter} names no pod.",
            "Upgrade the exporter, or register the pods with their GPUs as INDEX/INSTANCE.",
            "",
        ],
        "outside": [
            "The scheduler gave them to no one: a pod uses them without requesting a GPU, "
            "or a process was started by hand.",
            f"Request {vendor.resource} or --gres=gpu, or start the process as a task.",
            "trainvitals-agent run -- python train.py",
        ],
    }
