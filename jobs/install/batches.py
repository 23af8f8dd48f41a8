"""Installing on many nodes. The SSH key lives only in an encrypted, short-lived Celery message."""

import shlex
import uuid
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from rest_framework.exceptions import ValidationError

from agent.commands.output import mask
from agent.connections import is_loopback
from common.encryption import EncryptedJSONField
from common.scheduling import background
from jobs import audit, enrollment
from jobs.distribution import install_script
from jobs.install.session import CONNECT_SECONDS, RUN_SECONDS, Login, Run
from jobs.models import Agent, Installation
from jobs.models.agents import agent_of
from tasks.models import Node

Status = Installation.Status
QUEUE_SECONDS = 1800
SESSIONS_AT_ONCE = 25
_ENROL_WITHIN = timedelta(seconds=CONNECT_SECONDS + RUN_SECONDS + 60)
_INSTALLED = "Installed. Waiting for the agent to enrol."


@dataclass(frozen=True)
class Options:
    commands: str = Agent.Commands.BUILTIN
    allow_http: bool = False

    def arguments(self) -> list[str]:
        return ["--commands", str(self.commands), *(["--allow-http"] if self.allow_http else [])]


def console_is_plain_http() -> bool:
    parts = urlsplit(settings.PUBLIC_URL)
    return parts.scheme == "http" and not console_is_local()


def console_is_local() -> bool:
    return is_loopback(urlsplit(settings.PUBLIC_URL).hostname or "")


def install_line(token: str, options: Options) -> str:
    # Piped straight into sh, a failed download would pass for an empty script that succeeds.
    # In sudo's arguments, the token would show in every user's `ps` and in the system's log.
    return (
        f"script=$(curl -fsSL {shlex.quote(settings.PUBLIC_URL + '/agent/install.sh')}) && "
        f"printf '%s\\n' TRAINVITALS_ENROLLMENT_TOKEN={token} \"$script\" | "
        f"sudo sh -s -- {shlex.join(options.arguments())}"
    )


def _check(login: Login, options: Options) -> None:
    from jobs.install import ssh

    for name, read in (("private_key", ssh.read_key), ("known_hosts", ssh.read_hosts)):
        try:
            read(login)
        except ValueError as error:
            raise ValidationError({name: [str(error)]}) from None
    check_options(options)


def check_options(options: Options) -> None:
    if console_is_plain_http() and not options.allow_http:
        problem = "The console's address is plain HTTP, which agents refuse unless this is set."
        raise ValidationError({"allow_http": [problem]})


def _host(node: Node, by_address: bool) -> str:
    return node.addresses[0] if by_address and node.addresses else node.name


def start_batch(
    nodes: list[Node], login: Login, options: Options, actor: str, by_address: bool = True
) -> uuid.UUID:
    _check(login, options)
    batch = uuid.uuid4()
    with transaction.atomic():
        rows = Installation.objects.bulk_create(
            Installation(batch=batch, node=node, host=_host(node, by_address), created_by=actor)
            for node in nodes
        )
        subject = f"as {login.user}, with --commands {options.commands}"
        audit.record(actor, "agent.install", subject, [node.name for node in nodes])
    sealed = EncryptedJSONField().get_prep_value(asdict(login))
    sending: dict[str, Any] = {"expires": QUEUE_SECONDS, "argsrepr": "(hidden)"}
    for start in range(0, len(rows), SESSIONS_AT_ONCE):
        ids = [row.pk for row in rows[start : start + SESSIONS_AT_ONCE]]
        queued = install_agents.apply_async((ids, sealed, asdict(options)), **sending)
        if queued is None:
            waiting = Installation.objects.filter(pk__in=[row.pk for row in rows[start:]])
            waiting.update(status=Status.FAILED, message="Not tried: Redis does not answer.")
            break
    return batch


@background
def install_agents(ids: list[int], sealed_login: str, options: dict[str, Any]) -> None:
    install(ids, sealed_login, Options(**options))


def install(ids: list[int], sealed: str, options: Options) -> None:
    from jobs.install import ssh

    login = Login(**EncryptedJSONField().from_db_value(sealed))
    script = install_script(settings.PUBLIC_URL)
    started, runs = [], []
    for row in Installation.objects.filter(pk__in=ids).select_related("node__cluster"):
        waiting = Installation.objects.filter(pk=row.pk, status=Status.PENDING)
        if not waiting.update(status=Status.RUNNING, started_at=timezone.now()):
            continue
        secret = ""
        if not agent_of(row.node):  # One that is enrolled keeps its credential.
            expiry = timezone.now() + timedelta(hours=1)
            _, secret = enrollment.issue_token(
                row.node.cluster, created_by=row.created_by, expires_at=expiry, node=row.node
            )
        text = f"export TRAINVITALS_ENROLLMENT_TOKEN={secret}\n{script}"
        arguments = [*options.arguments(), "--node", row.node.name]
        started.append((row, secret))
        runs.append(Run(row.node.name, row.host, text, arguments))
    for (row, secret), outcome in zip(started, ssh.run_scripts(login, runs), strict=True):
        installed = outcome.status == Status.SUCCEEDED
        Installation.objects.filter(pk=row.pk).update(
            # Success is an agent that calls in, not a script that exits with 0.
            status=Status.RUNNING if installed else outcome.status,
            message=_INSTALLED if installed else outcome.message,
            output=mask(outcome.output, [secret]),
            started_at=timezone.now(),
        )


def settle_installations() -> None:
    now = timezone.now()
    unfinished = Installation.objects.filter(status__in=(Status.PENDING, Status.RUNNING))
    for row in unfinished.select_related("node__agent__token"):
        agent, installed = agent_of(row.node), row.message == _INSTALLED
        if row.started_at is None:
            if (now - row.created_at).total_seconds() <= QUEUE_SECONDS:
                continue
            outcome = Status.FAILED, "Not tried: no worker took it. Install again."
        elif installed and agent and _has_called_in(agent, row):
            outcome = Status.SUCCEEDED, "Installed and enrolled."
        elif now - row.started_at <= _ENROL_WITHIN:
            continue
        elif installed:
            why = (
                "Installed, but the agent has not called in. See journalctl -u trainvitals-agent "
                "on the node. If the node was rebuilt, revoke its old agent and install again."
            )
            outcome = Status.FAILED, why
        else:
            outcome = Status.UNKNOWN, "The worker stopped while installing. Install again."
        same = Installation.objects.filter(pk=row.pk, status=row.status, message=row.message)
        same.update(status=outcome[0], message=outcome[1])


def _has_called_in(agent: Agent, row: Installation) -> bool:
    assert row.started_at
    return agent.last_seen_at > max(row.started_at, agent.enrolled_at)  # The script enrols it.
