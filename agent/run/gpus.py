"""Which GPUs a command will use, named so that DCGM agrees."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from typing import Any


def describe_gpus(stated: str | None, environment: Mapping[str, str]) -> dict[str, Any]:
    """A pod's `gpus`, or its `gpu_count` where they cannot be told apart. Empty if unknown."""
    if stated is not None:
        return _named([] if stated.strip().lower() == "none" else _entries(stated))
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    cards = _cards()
    if visible is None:
        return _named(list(cards.values())) if cards else {}
    entries = []
    for entry in _entries(visible):
        if not re.fullmatch(r"[0-9]+|(GPU|MIG)-.+", entry):
            break  # CUDA stops at the first bad entry too, which is how -1 means none.
        entries.append(entry)
    if any(entry.startswith("MIG-") for entry in entries):
        return {"gpu_count": len(entries)}  # DCGM does not export an instance's UUID.
    if cards:
        # Containers and Slurm renumber GPUs from 0, for nvidia-smi as for CUDA. UUIDs stay.
        uuids = cards.values()
        found = (cards.get(e) or next((u for u in uuids if u.startswith(e)), "") for e in entries)
        return _named([uuid for uuid in found if uuid])
    if "SLURM_JOB_ID" in environment or "KUBERNETES_SERVICE_HOST" in environment:
        return {"gpu_count": len(entries)}
    return _named(entries)


def _named(gpus: list[str]) -> dict[str, Any]:
    return {"gpus": list(dict.fromkeys(gpus))} if gpus else {"gpu_count": 0}


def _entries(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _cards() -> dict[str, str]:
    """UUIDs by index, of the GPUs that this process may use."""
    command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=20
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return {}
    return dict(re.findall(r"^\s*([0-9]+),\s*(GPU-\S+)", result.stdout, re.MULTILINE))
