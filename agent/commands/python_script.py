"""Runs a custom Python command.

The console has put a marker where each placeholder stood. Values replace the markers in the
parsed tree, as constants, so the parser never sees them.
"""

from __future__ import annotations

import ast
import json
import re
import sys
import traceback
import types
from pathlib import Path


class _Fill(ast.NodeTransformer):
    def __init__(self, values: dict) -> None:
        self._values = values
        self._marker = re.compile("|".join(map(re.escape, values)) or "(?!)")

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._values:
            return node
        return ast.copy_location(_literal(self._values[node.id]["value"]), node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str):
            node.value = self._fill(node.value)
        elif isinstance(node.value, bytes):
            text = self._fill(node.value.decode(errors="surrogateescape"))
            node.value = text.encode(errors="surrogateescape")
        return node

    def _fill(self, text: str) -> str:
        return self._marker.sub(lambda match: self._values[match[0]]["text"], text)


def _literal(value: object) -> ast.expr:
    if isinstance(value, list):
        return ast.List([_literal(item) for item in value], ast.Load())
    if isinstance(value, dict):
        return ast.Dict([_literal(key) for key in value], [_literal(v) for v in value.values()])
    assert value is None or isinstance(value, (str, int, float))
    return ast.Constant(value)


def compile_script(script: str, values: dict, filename: str) -> types.CodeType:
    tree = ast.fix_missing_locations(_Fill(values).visit(ast.parse(script, filename)))
    return compile(tree, filename, "exec", dont_inherit=True)


def main() -> None:
    work = json.load(sys.stdin)
    path = Path("command.py").resolve()
    path.write_text(work["source"], encoding="utf-8")  # What tracebacks quote.
    module = types.ModuleType("__main__")
    module.__file__ = str(path)
    sys.modules["__main__"] = module
    sys.argv = [str(path)]
    try:
        exec(compile_script(work["script"], work["values"], str(path)), module.__dict__)
    except Exception as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
