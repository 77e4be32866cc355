"""The table in README.md is written from the suite. GRBL_TEST_WRITE_DOCS=1 rewrites it."""

import os
import re
from pathlib import Path

from conformance import test_scenarios

PAGE = Path(__file__).with_name("README.md")
SCENARIOS = {name[5:]: test.__doc__ for name, test in vars(test_scenarios).items() if name.startswith("test_")}
ADAPTERS = list(test_scenarios.HARNESSES.values())


def exceptions(adapter):
    """Each reason why scenarios cannot apply, after their numbers."""
    numbers = {}
    for n, name in enumerate(SCENARIOS, 1):
        if name in adapter.lacks:
            numbers.setdefault(adapter.lacks[name], []).append(str(n))
    return " ".join(f"{','.join(some)}: {why}." for why, some in numbers.items()) or "None"


def table():
    rows = [["Way in", "Modes", "Exceptions"], ["---"] * 3]
    rows += [[adapter.title, ", ".join(adapter.modes), exceptions(adapter)] for adapter in ADAPTERS]
    scenarios = [f"{n}. {summary}." for n, summary in enumerate(SCENARIOS.values(), 1)]
    return "\n".join([*scenarios, "", *(f"| {' | '.join(row)} |" for row in rows)])


def test_the_docs_show_what_the_suite_runs():
    page = PAGE.read_text(encoding="utf-8")
    current, found = re.subn(r"(?s)(?<=<!-- support -->\n).*(?=<!-- /support -->)", lambda _: table() + "\n", page)
    if os.environ.get("GRBL_TEST_WRITE_DOCS"):
        PAGE.write_text(page := current, encoding="utf-8")
    assert found == 1
    assert page == current, "Run this test with GRBL_TEST_WRITE_DOCS=1."


def test_an_adapter_lacks_only_scenarios_that_exist():
    assert not {name for adapter in ADAPTERS for name in adapter.lacks} - SCENARIOS.keys()
