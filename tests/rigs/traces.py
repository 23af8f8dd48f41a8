"""Real rank timings and loss curves, as the custom metrics that their tasks would have exposed."""

import csv
import gzip
import re
from collections import defaultdict
from datetime import UTC, datetime

from tasks.reporting import PodReport, TaskReport, report

NAMESPACE = "replay"
INTERVAL_SECONDS = 30


def _rows(path):
    with gzip.open(path, "rt") as lines:
        return list(csv.DictReader(lines))


def _series(metric, pod, values, start, interval, **labels):
    """A step for each scrape. `values` maps a step's position to its value."""
    labels |= {"__name__": metric, "job": "training", "namespace": NAMESPACE, "pod": pod}
    return labels, [(start + (at + 1) * interval, value) for at, value in sorted(values.items())]


def bytedance(shared, name, start, interval=INTERVAL_SECONDS):
    rows = _rows(shared / f"traces/bytedance-stragglers/per-step-{name}.csv.gz")
    position = {step: at for at, step in enumerate(sorted({int(row["step"]) for row in rows}))}
    seconds = defaultdict(lambda: defaultdict(float))
    for row in rows:
        if row["optype"].endswith("-compute"):
            seconds[row["rank"], row["stage"]][position[int(row["step"])]] += float(
                row["duration_sum"]
            )
    pod = f"{name.lower()}-{interval}"
    return [
        _series("compute_seconds", f"{pod}-{rank}", values, start, interval, rank=rank, stage=stage)
        for (rank, stage), values in seconds.items()
    ]


def alibaba(shared, job, start, interval=INTERVAL_SECONDS):
    rows = _rows(shared / f"traces/alibaba-minibatch/job_{job}_norm.csv.gz")
    position = {time: at for at, time in enumerate(sorted({float(row["time"]) for row in rows}))}
    times = defaultdict(dict)
    for row in rows:
        times[str(int(float(row["worker"])))][position[float(row["time"])]] = float(
            row["batch_time_norm"]
        )
    return [
        _series(
            "batch_time", f"job{job}-{interval}-{worker}", values, start, interval, worker=worker
        )
        for worker, values in times.items()
    ]


def loss_curve(shared, name, start, interval=INTERVAL_SECONDS):
    (path,) = (shared / "traces/training-logs").glob(f"{name}*.log.gz")
    with gzip.open(path, "rt") as lines:
        losses = re.findall(r"(?:trl|train_loss):(\S+)", lines.read())
    values = dict(enumerate(map(float, losses)))
    return [_series("train_loss", f"{name}-{interval}", values, start, interval)]


def replayed(name, series, prometheus, cluster):
    """Write the series, and register a finished task with a node for each of their pods."""
    prometheus.write(series)
    times = [samples[at][0] for _, samples in series for at in (0, -1)]
    start, end = (datetime.fromtimestamp(t, UTC) for t in (min(times) - 1, max(times) + 1))
    pods = [PodReport(name=labels["pod"], node=labels["pod"], gpus=["0"]) for labels, _ in series]
    life = {"status": "succeeded", "started_at": start, "ended_at": end}
    return report(cluster, TaskReport(name=name, namespace=NAMESPACE, pods=pods, **life))
