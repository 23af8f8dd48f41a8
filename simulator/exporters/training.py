"""What the training code itself exposes: loss, step, step time and its input queue."""

from collections.abc import Iterator

import numpy as np

from simulator import noise
from simulator.activity import STARVING, Activity
from simulator.exporters.series import Group, Target
from simulator.faults import Kind
from simulator.placement import Attempt, Pod
from simulator.spec import Exporter
from simulator.state import State

TOKENS_PER_GPU_STEP = 32768
WARM_UP_STEPS = 200


def pod_target(attempt: Attempt, pod: Pod) -> Target:
    labels = (("namespace", attempt.task.team), ("pod", pod.name))
    return Target(Exporter.TRAINING, pod.ip, pod.node, labels, not attempt.task.monitor_port)


def exposes_metrics(attempt: Attempt) -> bool:
    task = attempt.task
    return task.custom_metrics and task.slurm_job_id is None and task.workload.utilization > 0


def groups(state: State) -> Iterator[Group]:
    for activity in state.activities:
        if exposes_metrics(activity.attempt):
            yield from _groups(state, activity)


def _groups(state: State, activity: Activity) -> Iterator[Group]:
    attempt, task, seed = activity.attempt, activity.attempt.task, state.cluster.seed
    targets = [pod_target(attempt, pod) for pod in attempt.pods]
    yield Group(targets, [{}] * len(targets), {"up": lambda: 1}, activity.running)

    steps = np.floor(_steps(state, attempt))[0]
    stepped = activity.running & (state.totals(attempt)["steps"][0] >= 1)

    def by_step(stream: str, rows: np.ndarray | None = None) -> np.ndarray:
        """Noise that stands still when the steps do."""
        rows = np.array([attempt.number]) if rows is None else rows
        return state.cluster.noise * noise.bell(seed, stream, rows, steps)

    def loss() -> np.ndarray:
        values = 3.0 + 8.0 * (1 + steps / 30) ** -0.55 + 0.043 * by_step("loss")
        for fault in activity.faults(Kind.LOSS_SPIKE):
            values += 1.6 * fault.active(state.times) * np.exp(-fault.elapsed(state.times) / 45)
        for fault in activity.faults(Kind.LOSS_DIVERGES):
            values *= 1 + np.minimum(fault.elapsed(state.times) / 90, 12) * fault.active(
                state.times
            )
        return np.where(activity.during(Kind.LOSS_NAN), np.nan, values.round(4))

    # A gauge keeps the last finished step's time while no step finishes.
    step_seconds = task.workload.step_seconds / activity.step_rate_kept
    yield Group(
        targets[:1],
        [{}],
        {
            "train_loss": loss,
            "train_steps_total": lambda: steps,
            "train_tokens_total": lambda: steps * task.gpus * TOKENS_PER_GPU_STEP,
            "train_step_seconds": lambda: (step_seconds * (1 + 0.006 * by_step("step"))).round(4),
            "train_learning_rate": lambda: (
                3e-4
                * np.minimum(steps / WARM_UP_STEPS, (WARM_UP_STEPS / np.maximum(steps, 1)) ** 0.25)
            ),
        },
        stepped,
        nan_is_value=True,
    )
    numbers = np.array([pod.number for pod in attempt.pods])
    yield Group(
        targets,
        [{"queue": "train"}] * len(targets),
        {
            "dataloader_queue_length": lambda: np.maximum(
                np.where(activity.during(*STARVING), 0, 14) + by_step("queue", numbers), 0
            ).round()
        },
        stepped,
    )
    if task.rank_timings:

        def compute_seconds() -> np.ndarray:
            by_stage = 1 + 0.16 * activity.stage / max(task.stages - 1, 1)
            seconds = 0.8 * task.workload.step_seconds * by_stage[:, None] * activity.slowness
            return (seconds * (1 + 0.005 * by_step("compute", attempt.gpus))).round(4)

        ranks = [
            target for target, pod in zip(targets, attempt.pods, strict=True) for _ in pod.gpus
        ]
        labels = [
            {"rank": str(rank)} | ({"stage": str(stage)} if task.stages > 1 else {})
            for rank, stage in enumerate(activity.stage.tolist())
        ]
        yield Group(ranks, labels, {"train_compute_seconds": compute_seconds}, stepped)


def _steps(state: State, attempt: Attempt) -> np.ndarray:
    steps = state.totals(attempt)["steps"]
    return steps + _steps(state, attempt.previous) if attempt.previous else steps
