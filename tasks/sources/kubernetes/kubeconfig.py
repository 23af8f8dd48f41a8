"""How to reach an API server: from a kubeconfig, or from inside the cluster."""

import base64
import binascii
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from tasks.sources.errors import SourceError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PLUGIN_SECONDS = 30


@dataclass(frozen=True)
class Access:
    server: str
    # PEM. Without an authority, the system's are trusted.
    authority: bytes = b""
    verify: bool = True
    server_name: str = ""
    token: str = field(default="", repr=False)
    certificate_and_key: bytes = field(default=b"", repr=False)


def in_cluster() -> Access:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{name}") for name in ("HOST", "PORT"))
    if not host:
        raise SourceError("The console does not run in Kubernetes. Give a kubeconfig instead.")
    return Access(
        f"https://{f'[{host}]' if ':' in host else host}:{port or 443}",
        authority=_read(SERVICE_ACCOUNT / "ca.crt"),
        token=_read(SERVICE_ACCOUNT / "token").decode().strip(),
    )


def from_file(path: Path, context: str = "") -> Access:
    return _parse(_read(path), context, path.parent)


def from_text(text: str, context: str = "") -> Access:
    """A pasted kubeconfig may not run programs or read files on the console's machine."""
    return _parse(text, context, None)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}.") from None


def _parse(text: str | bytes, context: str, folder: Path | None) -> Access:
    try:
        config = yaml.safe_load(text)
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise SourceError(f"The kubeconfig is not valid YAML{where}.") from None
    try:
        contexts = [entry["name"] for entry in config["contexts"]]
        only = contexts[0] if len(contexts) == 1 else ""
        name = context or config.get("current-context") or only
        if name not in contexts:
            raise SourceError(f"Choose one of the kubeconfig's contexts: {', '.join(contexts)}.")
        chosen = _entry(config, "context", name)
        user = _entry(config, "user", chosen["user"]) if chosen.get("user") else {}
        return _access(_entry(config, "cluster", chosen["cluster"]), user, folder)
    except (LookupError, TypeError, AttributeError):
        raise SourceError("This is not a kubeconfig with a context, cluster and user.") from None


def _entry(config: dict[str, Any], kind: str, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name]
    return found or {}


def _access(cluster: dict[str, Any], user: dict[str, Any], folder: Path | None) -> Access:
    def file(key: str, path: str) -> bytes:
        if folder is None:
            raise SourceError(
                f"A pasted kubeconfig cannot name files ({key}). "
                "Paste the output of `kubectl config view --minify --flatten`."
            )
        return _read(folder / path)

    def pem(section: dict[str, Any], key: str) -> bytes:
        if data := section.get(f"{key}-data"):
            try:
                return base64.b64decode(data)
            except (binascii.Error, ValueError):
                raise SourceError(f"The kubeconfig's {key}-data is not base64.") from None
        return file(key, section[key]) if section.get(key) else b""

    server = cluster["server"].strip().rstrip("/")
    try:
        address = urlsplit(server)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in server:
        raise SourceError("The kubeconfig's server must be a URL such as https://host:6443.")
    token = user.get("token") or ""
    pair = [pem(user, "client-certificate"), pem(user, "client-key")]
    if user.get("tokenFile"):
        token = file("tokenFile", user["tokenFile"]).decode(errors="replace")
    if user.get("exec"):
        if folder is None:
            raise SourceError(
                "A pasted kubeconfig cannot run a program (exec). Use a service account's "
                "token, or put the file on the console's machine."
            )
        status = _run_plugin(user["exec"], folder)
        token = status.get("token", "")
        pair = [status.get(key, "").encode() for key in ("clientCertificateData", "clientKeyData")]
    if user.get("auth-provider") and not token:
        raise SourceError("auth-provider is no longer supported. Use a token or an exec plugin.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise SourceError("The kubeconfig's token holds a line break or a foreign character.")
    return Access(
        server,
        authority=pem(cluster, "certificate-authority"),
        verify=cluster.get("insecure-skip-tls-verify") is not True,
        server_name=cluster.get("tls-server-name") or "",
        token=token,
        certificate_and_key=b"\n".join(pair) if any(pair) else b"",
    )


def _run_plugin(plugin: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Ask a cloud's sign-in helper for credentials, as kubectl does."""
    program = plugin["command"]
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential"}
    env = {name: value for name, value in os.environ.items() if not name.startswith("TRAINVITALS_")}
    env |= {entry["name"]: entry["value"] for entry in plugin.get("env") or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps({**request, "spec": {"interactive": False}})
    try:
        done = subprocess.run(
            [folder / program if "/" in program else program, *(plugin.get("args") or ())],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PLUGIN_SECONDS,
            check=True,
        )
        return dict(json.loads(done.stdout)["status"])
    except OSError as error:
        problem = f"could not be run: {error.strerror}"
    except subprocess.TimeoutExpired:
        problem = f"gave no answer within {PLUGIN_SECONDS} s"
    except subprocess.CalledProcessError as error:
        problem = f"exited with status {error.returncode}"
    except (ValueError, KeyError):
        problem = "printed no credentials"
    raise SourceError(f"The kubeconfig's sign-in program {program} {problem}.")
