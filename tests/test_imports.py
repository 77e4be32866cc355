"""import-linter keeps the packages in layers. This keeps the modules inside them from going round in a circle."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import grbl_runtime


def test_no_module_imports_itself_round_about():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("grbl_runtime", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "grbl_runtime.values" in imports["grbl_runtime.errors"]  # A type-only import.
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_adapter_touches_the_ledger():
    """The run object, a conversation and memory stand between."""
    found = []
    for path in Path(grbl_runtime.__file__).with_name("adapters").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            imports = isinstance(node, ast.ImportFrom) and node.module.split(".")[1:2] in (["ledger"], ["records"])
            if imports or (isinstance(node, ast.Attribute) and node.attr in ("ledger", "transact")):
                found.append(f"{path}:{node.lineno}")
    assert not found
