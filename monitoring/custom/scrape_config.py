"""The scrape job through which a Prometheus reads tasks' own metrics."""

import json
from typing import Any
from urllib.parse import urlencode

from monitoring.catalogue import METRIC_NAMES

JOB = "trainvitals-custom"
DISCOVERY_PATH = "/api/v1/discovery/custom-metrics/"
TASK_LABEL = "trainvitals_task"
POD_LABEL = "trainvitals_pod"
ENDPOINT_LABEL = "trainvitals_endpoint"
# The endpoint on which `trainvitals-agent run` serves a process tree's CPU and memory.
PROCESS_ENDPOINT = "process"
SAMPLE_LIMIT = 20_000


def reserved_names() -> str:
    """A regular expression for the metric names that training code may not use.

    It covers each family that the catalogue reads, so a new chart seldom outdates a pasted job.
    """
    families = {"scrape"}
    for name in METRIC_NAMES:
        first, second, *_ = name.lower().split("_")
        # Training code has its own uses for these two words, as in `node_embedding_loss`.
        families.add(f"{first}_{second}" if first in ("node", "container") else first)
    families.discard("trainvitals")
    # RE2 has no lookahead. This is any name of ours but the `run` wrapper's `trainvitals_process`.
    ours = "trainvitals_([^p]|p[^r]|pr[^o]|pro[^c]).*"
    return f"(?i)up|({'|'.join(sorted(families))})(_.*)?|{ours}"


def scrape_job(
    console_url: str,
    *,
    cluster: str | None = None,
    token: str | None = None,
    token_file: str = "/etc/prometheus/trainvitals-token",
    interval_seconds: int = 15,
) -> dict[str, Any]:
    """One entry of `scrape_configs`. The token, of scope `discovery`, is inline or in a file."""
    query = f"?{urlencode({'cluster': cluster})}" if cluster else ""
    credentials = {"credentials": token} if token else {"credentials_file": token_file}
    return {
        "job_name": JOB,
        "scrape_interval": f"{interval_seconds}s",
        "honor_labels": False,
        "honor_timestamps": False,
        "follow_redirects": False,
        "sample_limit": SAMPLE_LIMIT,
        "body_size_limit": "20MB",
        "http_sd_configs": [
            {
                "url": f"{console_url.rstrip('/')}{DISCOVERY_PATH}{query}",
                "refresh_interval": f"{interval_seconds}s",
                # Prometheus 2.34 sends no scheme here unless it is spelt out.
                "authorization": {"type": "Bearer", **credentials},
            }
        ],
        "metric_relabel_configs": [
            {"source_labels": ["__name__"], "regex": reserved_names(), "action": "drop"}
        ],
    }


def scrape_job_yaml(console_url: str, *, cluster: str | None = None) -> str:
    """The same job as lines to paste into `prometheus.yml`."""
    return "\n".join(_yaml_lines({"scrape_configs": [scrape_job(console_url, cluster=cluster)]}))


def _yaml_lines(mapping: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in mapping.items():
        if isinstance(value, dict):
            lines += [f"{key}:", *(f"  {line}" for line in _yaml_lines(value))]
        elif isinstance(value, list) and isinstance(value[0], dict):
            first, *rest = _yaml_lines(value[0])
            lines += [f"{key}:", f"  - {first}", *(f"    {line}" for line in rest)]
        else:
            lines.append(f"{key}: {json.dumps(value)}")
    return lines
