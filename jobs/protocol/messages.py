"""What an agent may send. Unknown fields are ignored, so either side can be the newer."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

Word = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[int, Meta(ge=0, le=1_000_000)]


def storable(text: str, most: int) -> str:
    return text[:most].replace("\0", "\ufffd")


class Workspace(Struct):
    name: str
    error: str | None = None

    def __post_init__(self) -> None:
        self.name, self.error = storable(self.name, 500), storable(self.error or "", 500)


class Settings(Struct):
    """Only these are kept, so that a secret cannot arrive under another key."""

    rdma_enabled: bool | None = None
    normal_enabled: bool | None = None
    paused: bool = False
    workspaces: list[Workspace] = []
    config_error: str = ""
    rdma_ports: Amount | None = None
    rdma_fast_series: Amount | None = None
    rdma_slow_series: Amount | None = None

    def __post_init__(self) -> None:
        self.workspaces = self.workspaces[:20]
        self.config_error = storable(self.config_error, 1000)


class About(Struct):
    version: Annotated[str, Meta(pattern=r"\A[!-~]{1,40}\Z")]
    commands: Literal["none", "builtin", "all"]
    can_upgrade: bool = False
    settings: Settings = msgspec.field(default_factory=Settings)

    def fields(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)


class Enroll(Struct):
    node: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.:-]{0,252}\Z")]
    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    agent: About


class Poll(Struct):
    agent: About
    holding: Annotated[list[Word], Meta(max_length=900)] = []


class Start(Struct):
    claim: Word


class Report(Struct):
    claim: Word
    status: Literal[
        "running", "succeeded", "failed", "timed-out", "cancelled", "unreachable", "unknown"
    ]
    exit_code: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    message: str = ""
    stdout: str = ""
    stderr: str = ""
    cut_bytes: Count = 0
