"""Unpacks Debian packages into the cache. Needs no root, and installs nothing on the system."""

import platform
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from console.local.programs import cached
from tests.rigs.processes import unavailable

STABLE = "bookworm"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class DebianError(Exception):
    pass


def unpack(name, packages, suite=STABLE, dependencies=False, prepare=None, optional=False):
    """Return a folder that holds `packages`, as `/` would.

    `dependencies` adds the packages that this machine lacks; `prepare(root)` runs once, after
    unpacking. If they cannot be had the test skips, or in CI fails unless they are `optional`.
    """

    def fill(root):
        with tempfile.TemporaryDirectory() as scratch:
            for archive in _download(Path(scratch), packages, suite, dependencies):
                _run("dpkg-deb", "-x", archive, root)
        if prepare:
            prepare(root)

    try:
        return cached(f"debian/{name}", f"{suite} {dependencies} {sorted(packages)}", fill)
    except DebianError as error:
        unavailable(f"Cannot get {name} from Debian {suite}: {error}", optional)


def libraries(root):
    """The folder of shared libraries under an unpacked root."""
    return root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")


def _download(scratch, packages, suite, dependencies):
    for folder in ("lists/partial", "cache/archives/partial", "empty", "debs"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    (scratch / "sources.list").write_text(_sources(suite))
    options = {
        "Dir::Etc::sourcelist": scratch / "sources.list",
        "Dir::Etc::sourceparts": scratch / "empty",
        "Dir::State::lists": scratch / "lists",
        "Dir::Cache": scratch / "cache",
        "Acquire::Retries": 3,
        "Acquire::Languages": "none",
    }
    if not dependencies:
        options["Dir::State::status"] = scratch / "status"
    apt = ["apt-get", "-q", *(f"-o{key}={value}" for key, value in options.items())]
    _run(*apt, "update", "--error-on=any")
    wanted = set(packages)
    if dependencies:
        plan = _run(*apt, "--simulate", "--no-install-recommends", "install", *packages)
        wanted |= {line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")}
    _run(*apt, "download", *sorted(wanted), cwd=scratch / "debs")
    return sorted((scratch / "debs").glob("*.deb"))


def _sources(suite):
    """Source lines for `suite`, on the mirrors that the system already uses."""
    if not (shutil.which("apt-get") and Path(KEYRING).exists()):
        raise DebianError("this is not a Debian system")
    own = platform.freedesktop_os_release().get("VERSION_CODENAME")
    known = _run("apt-get", "indextargets", "--no-release-info", "--format=$(RELEASE) $(REPO_URI)")
    pairs = [line.split() for line in known.splitlines()]
    mirrors = dict(reversed([pair for pair in pairs if len(pair) == 2]))
    if own not in mirrors:
        raise DebianError("apt knows no Debian mirror")
    chosen = {suite: mirrors[own]}
    if security := mirrors.get(f"{suite}-security"):
        chosen[f"{suite}-security"] = security
    return "".join(f"deb [signed-by={KEYRING}] {uri} {name} main\n" for name, uri in chosen.items())


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise DebianError(done.stderr.strip()[-600:])
    return done.stdout
