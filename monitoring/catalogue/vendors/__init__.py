"""GPU vendors. Only their records name an exporter's metrics and labels."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from monitoring.catalogue.types import Source
from monitoring.catalogue.vendors.amd import AMD
from monitoring.catalogue.vendors.dcgm import DCGM
from monitoring.catalogue.vendors.nvidia_smi import NVIDIA_SMI
from monitoring.catalogue.vendors.record import Vendor

# Where a GPU has two exporters, the earlier one is believed.
VENDORS = (DCGM, AMD, NVIDIA_SMI)


class Gpu(NamedTuple):
    """What a series' labels say of its GPU. The fields after the first are `GpuLabels`'s."""

    vendor: Vendor
    gpu: str
    uuid: str
    model: str
    driver: str
    mig: str
    minor: str
    job: str
    host: str


def vendor_of(labels: Mapping[str, str]) -> Vendor:
    for vendor in VENDORS:
        if vendor.labels.gpu[0] in labels:
            return vendor
    joined = (v for v in VENDORS if v.joined_by in labels or v.joined_by.upper() in labels)
    return next(joined, VENDORS[0])


@lru_cache(maxsize=64)
def vendor_by_model(model: str) -> Vendor | None:
    return next((each for each in VENDORS if re.search(each.models, model, re.I)), None)


def gpu_of(labels: Mapping[str, str]) -> Gpu:
    """Read labels that `Survey.completed` has passed, or some fields may be blank."""
    vendor = vendor_of(labels)
    found = []
    for names in vendor.labels:  # Plain loops: this runs several times for each GPU of a cluster.
        value = ""
        for name in names:
            if value := labels.get(name, ""):
                break
        found.append(value)
    gpu, uuid, model, driver, mig, minor, job, host = found
    prefix = vendor.uuid_prefix if uuid and uuid[:4].upper() != "GPU-" else ""
    if vendor.whole and vendor.whole.holds_for(labels):
        mig = ""
    return Gpu(vendor, gpu, normal_uuid(prefix + uuid), model, driver, mig, minor, job, host)


def normal_uuid(uuid: str) -> str:
    """Some backends change the case of label values."""
    return f"GPU-{uuid[4:].lower()}" if uuid[:4].upper() == "GPU-" else uuid.lower()


def labels_for(*fields: str) -> tuple[str, ...]:
    """Return every vendor's labels for these fields of `GpuLabels`."""
    names = (name for field in fields for each in VENDORS for name in getattr(each.labels, field))
    return tuple(dict.fromkeys(names))


def gpu_sources(signal_id: str) -> tuple[Source, ...]:
    return tuple(
        replace(source, program=vendor.exporter)
        for vendor in VENDORS
        for source in vendor.sources.get(signal_id, ())
    )
