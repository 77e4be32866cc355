"""import-linter keeps the packages in layers. This keeps the modules inside them from going round in a circle."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_module_imports_itself_round_about():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("grbl_runtime", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "grbl_runtime.values" in imports["grbl_runtime.errors"]  # A type-only import.
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
