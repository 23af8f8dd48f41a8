"""Healthy runs that look like trouble."""

from dataclasses import replace

from simulator.faults import Kind
from simulator.profiles import DENSE, PIPELINE
from simulator.scenarios.draft import MINUTE, Draft


def checkpoints(run: Draft) -> None:
    seconds = run.rng.uniform(30, 540)
    if seconds > 4.5 * MINUTE:  # Then only its writes tell it from a hang.
        run.needs("storage")
    run.task |= {
        "checkpoint_every": run.rng.uniform(20, 30) * MINUTE,
        "checkpoint_seconds": seconds,
    }


def evaluation(run: Draft) -> None:
    run.task["evaluate_every"] = run.rng.uniform(20, 35) * MINUTE
    run.task["evaluate_seconds"] = run.rng.uniform(2, 12) * MINUTE


def warm_up(run: Draft) -> None:
    run.task["startup_seconds"] = run.rng.uniform(5, 20) * MINUTE


def pipeline_stages(run: Draft) -> None:
    run.at_least(4)
    run.workload = replace(PIPELINE, dips=run.workload.dips)
    run.task["stages"] = run.rng.choice((2, 4))


def power_cap(run: Draft) -> None:
    run.workload = replace(DENSE, dips=run.workload.dips)


def profiler_pause(run: Draft) -> None:
    run.needs("profiling")
    run.fault(Kind.PROFILER_PAUSE, run.rng.uniform(5, 40))


def exporter_outage(run: Draft) -> None:
    exporter = run.rng.choice(("dcgm", "dcgm", "node", "training"))
    run.fault(Kind.EXPORTER_DOWN, run.rng.uniform(3, 60), exporter=exporter)


def inherited_xid(run: Draft) -> None:
    code = run.rng.choice((31, 43, 48, 79, 94))
    run.fault(Kind.XID, 1000, start=run.start - run.rng.uniform(3, 8) * MINUTE, code=code)


def harmless_events(run: Draft) -> None:
    """An application Xid, a loss spike and one short loss of a link."""
    run.fault(Kind.XID, 1000, code=run.rng.choice((13, 31, 43)))
    run.fault(Kind.LOSS_SPIKE, 6, start=run.onset + 5 * MINUTE)
    run.fault(Kind.LINK_DOWN, 0.5, start=run.onset + 15 * MINUTE)


DECOYS = (
    checkpoints,
    evaluation,
    warm_up,
    pipeline_stages,
    power_cap,
    profiler_pause,
    exporter_outage,
    inherited_xid,
    harmless_events,
)
