"""The GWDG node histories in ../shared: four A100 nodes, sampled every ten minutes."""

import csv
import gzip
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache

NODES = ("ggpu129", "ggpu139", "ggpu142", "ggpu143")


@cache
def history(shared, name):
    """Return `(labels, [(seconds, value), ...])` pairs, with the node under its real name."""
    [path] = (shared / "traces/gwdg-gpu-faults").glob(f"{name}*.csv.gz")
    seconds = cache(lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())
    found = defaultdict(list)
    with gzip.open(path, "rt") as file:
        rows = csv.reader(file)
        next(rows)
        for moment, _, metric, value, *labels in rows:
            found[metric, *labels].append((seconds(moment), float(value)))
    names = (
        "__name__",
        "gpu",
        "device",
        "UUID",
        "job",
        "instance",
        "modelName",
        "DCGM_FI_DRIVER_VERSION",
    )
    return [
        (
            {label: value for label, value in zip(names, key, strict=True) if value}
            | {"node": name},
            sorted(samples),
        )
        for key, samples in found.items()
    ]


def span(shared, name):
    samples = [samples for _, samples in history(shared, name)]
    return min(each[0][0] for each in samples), max(each[-1][0] for each in samples)


def load(server, shared, names=NODES):
    """Write the histories to a `tests.rigs.prometheus.Prometheus`."""
    for name in sorted(names, key=lambda name: span(shared, name)):
        server.write(history(shared, name))
