"""One SSH session that runs the install script. It uses nothing from the worker's own ~/.ssh."""

import asyncio
import shlex
import warnings
from collections.abc import Callable
from typing import Any

from jobs.install.session import CONNECT_SECONDS, RUN_SECONDS, Login, Outcome, Run

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It names DSA, which the cryptography package deprecates.
    import asyncssh

_MAX_OUTPUT_CHARACTERS = 20_000


def read_key(login: Login) -> asyncssh.SSHKey:
    """Raise ValueError, with a sentence for the user."""
    text = login.private_key.replace("\r\n", "\n").strip().lstrip("\ufeff")
    if text.startswith(("ssh-", "ecdsa-")):
        raise ValueError("This is a public key. Give the private one, without .pub.")
    try:
        return asyncssh.import_private_key(f"{text}\n", login.passphrase or None)
    except ValueError as error:
        raise ValueError(f"The private key cannot be read: {error}.") from None


def read_hosts(login: Login) -> asyncssh.SSHKnownHosts:
    try:
        return asyncssh.import_known_hosts(login.known_hosts.lstrip("\ufeff"))
    except ValueError:
        raise ValueError("Give lines as in known_hosts: host, key type and key.") from None


class _KeyWitness(asyncssh.SSHClient):
    """Is asked only about a key that known_hosts does not vouch for, and always says no."""

    fingerprint = ""

    def validate_host_public_key(self, host: str, addr: str, port: int, key: Any) -> bool:
        self.fingerprint = f"{key.get_algorithm()} {key.get_fingerprint()}"
        return False


def run_scripts(login: Login, runs: list[Run]) -> list[Outcome]:
    """Run all at the same time."""
    key, hosts = read_key(login), read_hosts(login)

    async def run_all() -> list[Outcome]:
        return await asyncio.gather(*(_run(login, key, hosts, run) for run in runs))

    return asyncio.run(run_all())


def _trusted_keys(hosts: asyncssh.SSHKnownHosts, node: str) -> Callable[..., Any]:
    """People's known_hosts lists a node by name, though we may dial its address."""

    def match(host: str, address: str, port: int | None) -> tuple[list[Any], ...]:
        found = zip(*(hosts.match(name, address, port) for name in (host, node)), strict=True)
        return tuple([*by_host, *by_node] for by_host, by_node in found)

    return match


async def _run(
    login: Login, key: asyncssh.SSHKey, hosts: asyncssh.SSHKnownHosts, run: Run
) -> Outcome:
    """The script goes on standard input, so the token in it is in no process list."""
    witness = _KeyWitness()
    try:
        connection = await asyncssh.connect(
            run.host,
            login.port,
            username=login.user,
            client_keys=[key],
            known_hosts=_trusted_keys(hosts, run.node),
            client_factory=lambda: witness,
            preferred_auth="publickey",
            config=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            connect_timeout=CONNECT_SECONDS,
        )
    except asyncssh.HostKeyNotVerifiable:
        seen = f" It showed {witness.fingerprint}." if witness.fingerprint else ""
        return Outcome("failed", f"The host key is not among those given.{seen} Nothing was run.")
    except asyncssh.PermissionDenied:
        return Outcome("failed", f"The host does not accept this key for {login.user}.")
    except (asyncssh.Error, OSError, ValueError) as error:
        return Outcome("failed", f"Cannot connect: {str(error) or 'no answer in time'}.")
    shell = shlex.join(["sh", "-s", "--", *run.arguments])
    command = f'if [ "$(id -u)" = 0 ]; then exec {shell}; else exec sudo -n {shell}; fi'
    try:
        async with connection, asyncio.timeout(RUN_SECONDS):
            done = await connection.run(
                f"sh -c {shlex.quote(command)}",
                input=run.script,
                stderr=asyncssh.STDOUT,
                errors="replace",
            )
    except (asyncssh.Error, OSError) as error:
        return Outcome("unknown", f"The session broke off: {str(error) or 'it took too long'}.")
    output = str(done.stdout or "").replace("\0", "")[-_MAX_OUTPUT_CHARACTERS:]
    if done.exit_status is None:
        return Outcome("unknown", "The session ended before the script did.", output)
    if done.exit_status:
        return Outcome("failed", f"The script ended with code {done.exit_status}.", output)
    return Outcome("succeeded", "", output)
