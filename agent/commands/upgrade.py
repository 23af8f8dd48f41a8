"""Replaces the agent's file with the console's, once the new one has shown that it runs here."""

from __future__ import annotations

import hashlib
import subprocess
import sys

from agent import VERSION, bundle
from agent.commands.transport import Console
from agent.files import replace_file_durably, sync_folder

_TRIAL_SECONDS = 60
# `version` alone would pass a file whose other modules this Python cannot load.
_IMPORT_EVERYTHING = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import agent
for module in pkgutil.walk_packages(agent.__path__, "agent."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


class UpgradeError(Exception):
    pass


def _try(*arguments: str) -> str:
    try:
        trial = subprocess.run(
            [sys.executable, "-I", "-B", *arguments],
            capture_output=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UpgradeError("The new agent hangs on this node. The old one stays.") from None
    if trial.returncode:
        problem = (trial.stderr.strip().splitlines() or ["no message"])[-1]
        raise UpgradeError(
            f"The new agent does not run on this node: {problem}. The old one stays."
        )
    return trial.stdout.strip()


def upgrade(console_url: str, sha256: str) -> bool:
    """Return whether the file was replaced."""
    program = bundle.PACKAGE.parent
    current = program.read_bytes()
    if hashlib.sha256(current).hexdigest() == sha256:
        print(f"The agent is already the console's, version {VERSION}.")
        return False
    content = Console(console_url).download("/agent/trainvitals-agent.pyz")
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UpgradeError("The download does not match its checksum. The old agent stays.")
    candidate = program.with_name(f".{program.name}.candidate")
    mode = program.stat().st_mode & 0o777
    try:
        replace_file_durably(candidate, content, mode)
        _try("-c", _IMPORT_EVERYTHING, str(candidate))
        version = _try(str(candidate), "version").rpartition(" ")[2]
        replace_file_durably(program.with_name(f"{program.name}.previous"), current, 0o600)
        candidate.replace(program)
    except OSError as error:
        raise UpgradeError(f"{program} cannot be replaced: {error.strerror}.") from None
    finally:
        candidate.unlink(missing_ok=True)
    sync_folder(program.parent)
    print(f"Upgraded from {VERSION} to {version}. The agent restarts now.")
    return True
