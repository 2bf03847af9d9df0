"""Only a task's own reader, head and decoder know its kind."""

import ast
import re

import pytest

from multihead.core.registry import HEADS
from tests.conftest import ROOT

KINDS = HEADS.built_in_names()
ANY_KIND = "|".join(KINDS)
# These are also the names of a view, of columns and of an axis, so only an import of their parts counts.
ANY_NAME = "|".join(kind for kind in KINDS if kind not in ("spans", "relation", "lemma", "embedding"))
# Some names are ordinary words too, such as "match", so within a sentence only a quoted one counts.
NAMED = re.compile(rf"""^({ANY_NAME})$|["'`]({ANY_NAME})["'`]|\b(readers|heads|decoding)\.({ANY_KIND})\b""")
# These list the built-in kinds, or hold the demo's tasks.
TABLES = ("multihead/core/registry.py", "readers/__init__.py", "heads/__init__.py", "multihead/demo/")


def generic_files(pattern):
    for folder in ("multihead", "readers", "backbones", "heads"):
        for path in sorted((ROOT / folder).rglob(pattern)):
            name = path.resolve().relative_to(ROOT.resolve()).as_posix()
            is_a_part = path.parent.name in ("readers", "heads", "decoding") and path.stem in KINDS
            if not is_a_part and not name.startswith(TABLES):
                yield name, path.read_text("utf-8")


def strings_and_imports(source):
    """Docstrings are left out, since they may give a kind as an example."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.slow
def test_no_generic_source_names_a_kind_of_task():
    texts = [(name, text) for name, source in generic_files("*.py") for text in strings_and_imports(source)]
    texts += [(name, line) for name, source in generic_files("*.js") for line in source.splitlines()]
    assert {"multihead/model/hub_model.py", "multihead/server/static/views.js"} <= {name for name, _ in texts}
    assert [(name, text) for name, text in texts if NAMED.search(text)] == []
