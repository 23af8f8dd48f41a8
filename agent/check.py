"""`trainvitals-agent check`: says what a settings file means."""

from __future__ import annotations

from pathlib import Path

from agent.config import ConfigError, load
from agent.messages import say
from agent.remote_write.client import WriteError, probe
from agent.workspaces import Workspace


def check(path: Path, node: str, *, write: bool) -> int:
    try:
        config = load(path)
    except ConfigError as error:
        say(f"{path}: {error}")
        return 1
    for warning in config.warnings:
        say(f"{path}: {warning}")
    print(f"Per-second RDMA: {'on' if config.rdma_enabled else 'off'}")
    print(f"Normal collector: {'on' if config.normal_enabled else 'off'}")
    for job, url in config.exporters if config.normal_enabled else ():
        print(f"Exporter {job}: {url}")
    failed = False
    for workspace in config.workspaces:
        outcome = ""
        if write:
            try:
                probe(workspace, node)
                outcome = " took a test sample"
            except WriteError as error:
                outcome, failed = f" {error}", True
        print(f"Workspace {workspace.name} ({_sign_in(workspace)}){outcome}")
    return int(failed)


def _sign_in(workspace: Workspace) -> str:
    if workspace.user:
        return f"as {workspace.user}"
    if workspace.azure_client_id:
        return "managed identity"
    return "bearer token" if workspace.bearer_token or workspace.bearer_token_file else "no sign-in"
