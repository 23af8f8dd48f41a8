"""What an SSH session takes and gives. It stands apart from `ssh`, which is slow to import."""

from dataclasses import dataclass, field

CONNECT_SECONDS = 20
RUN_SECONDS = 180


@dataclass(frozen=True)
class Login:
    user: str
    port: int
    known_hosts: str
    private_key: str = field(repr=False)
    passphrase: str = field(default="", repr=False)


@dataclass(frozen=True)
class Run:
    node: str
    host: str
    script: str = field(repr=False)  # It holds the node's enrolment token.
    arguments: list[str]


@dataclass(frozen=True)
class Outcome:
    status: str
    message: str = ""
    output: str = ""
