"""The agent's own secret. It is made here, and enrolment shows the console only its hash."""

from __future__ import annotations

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

from agent.files import replace_file_durably


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass
class Credential:
    node: str
    secret: str
    enrollment_digest: str
    enrolled: bool = False

    @classmethod
    def create(cls, node: str, enrollment_token: str) -> Credential:
        return cls(node, f"tv_{secrets.token_urlsafe(32)}", digest(enrollment_token))

    @classmethod
    def load(cls, path: Path, node: str) -> Credential | None:
        try:
            saved = json.loads(path.read_bytes())
            found = cls(saved["node"], saved["secret"], saved["enrollment_digest"])
            found.enrolled = saved["enrolled"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        # A machine cloned from an image must not take the work of the one it was copied from.
        return found if found.node == node else None

    def save(self, path: Path) -> None:
        replace_file_durably(path, json.dumps(asdict(self)).encode())
