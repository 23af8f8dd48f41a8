"""Custom commands' `{{name}}` placeholders.

A value is never pasted into a script. The console rewrites each placeholder as a reference, and
the value travels beside the script. What is left to check is whether the script itself hands
that text to something that runs it.
"""

from jobs.scripts import python, shell
from jobs.scripts.placeholders import Script, ScriptError, tidy

__all__ = ["Script", "ScriptError", "read_script", "tidy"]


def read_script(language: str, content: str) -> Script:
    """Raise ScriptError, naming the line and the way out, if a placeholder cannot work."""
    if "\0" in content:
        raise ScriptError("The script holds a NUL character. Is it a binary or UTF-16 file?")
    try:
        return (python if language == "python" else shell).read(content)
    except (RecursionError, MemoryError):
        raise ScriptError("The script is nested too deeply to be checked.") from None
