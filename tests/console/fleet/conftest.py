from tests.jobs.conftest import cluster, jobs

__all__ = ["cluster", "jobs"]
