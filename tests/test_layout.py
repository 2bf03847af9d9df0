"""The shape of the source tree. The order of its layers is held by import-linter, in pyproject.toml."""

from collections import Counter

import grimp
import pytest

from tests.conftest import ROOT

MOST_LOOSE_FILES = 20
SOURCE_FOLDERS = ("multihead", "readers", "backbones", "heads")


def import_circles(package):
    """The shortest circle through each import that is in one, be it under TYPE_CHECKING or inside a function."""
    graph = grimp.build_graph(package, exclude_type_checking_imports=False, cache_dir=None)
    circles = {}
    for importer in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(importer) - {importer}):
            if way_back := graph.find_shortest_chain(imported, importer):
                circles.setdefault(frozenset(way_back), " -> ".join((importer, *way_back)))
    return list(circles.values())


def test_no_files_import_each_other_in_a_circle():
    circles = import_circles("multihead")
    assert not circles, "\n".join(circles)


@pytest.mark.parametrize("guard", ["if TYPE_CHECKING:", "def later():"])
def test_a_circle_is_found_even_through_an_import_that_is_put_off(guard, tmp_path, monkeypatch):
    (package := tmp_path / "circular").mkdir()
    (package / "__init__.py").write_text("import circular.a\n")
    (package / "a.py").write_text(f"from typing import TYPE_CHECKING\n{guard}\n    import circular\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert import_circles("circular") == ["circular -> circular.a -> circular"]


def test_the_search_for_circles_sees_every_source_file():
    """Grimp skips a folder that has no `__init__.py`, and reaches the three top-level ones through symlinks."""
    modules = grimp.build_graph("multihead", cache_dir=None).modules
    for folder in SOURCE_FOLDERS:
        for file in (ROOT / folder).rglob("*.py"):
            name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            assert (name if folder == "multihead" else f"multihead.{name}") in modules


def test_no_source_folder_has_more_than_twenty_loose_files():
    files = (file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file())
    counts = Counter(str(file.parent.relative_to(ROOT)) for file in files if "__pycache__" not in file.parts)
    assert {folder: count for folder, count in counts.items() if count > MOST_LOOSE_FILES} == {}
