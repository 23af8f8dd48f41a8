"""Reads what detectors need, and lays it out as a `Run`."""

from collections.abc import Mapping, Sequence
from typing import Any

from monitoring.diagnosis.observe.gpus import Reader, observe_gpus
from monitoring.diagnosis.observe.hosts import observe_hosts, observe_ports
from monitoring.diagnosis.observe.training import observe_training
from monitoring.diagnosis.run import Clock, Incident, Run
from monitoring.series.frame import Window

__all__ = ["Reader", "observe"]


def observe(
    reader: Reader,
    window: Window,
    incidents: Sequence[Incident],
    gpu_models: Mapping[str, str],
    memory: Mapping[str, Any],
) -> Run:
    """Raises PrometheusError. The run's memory adds what was learnt about the task's metrics."""
    gpus, about_gpus = observe_gpus(reader, window, gpu_models, memory)
    training, about_training = observe_training(reader, window, gpus, memory.get("training", {}))
    return Run(
        Clock(window.first, window.step, window.count),
        gpus,
        observe_ports(reader, window),
        observe_hosts(reader, window),
        training,
        tuple(incidents),
        {**memory, "gpus": about_gpus, "training": about_training},
    )
