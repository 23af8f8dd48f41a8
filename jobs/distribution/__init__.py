"""Hands out the agent: its one file, that file's checksum, and a script that installs both."""

import shlex
from pathlib import Path

from agent import bundle

SCRIPT = Path(__file__).with_name("install.sh")


def install_script(console_url: str) -> str:
    script = SCRIPT.read_text().replace("@SHA256@", bundle.checksum())
    return script.replace("@CONSOLE@", shlex.quote(console_url.rstrip("/")))
