"""The example constitutions, under two weeks of the everyday benchmark's scripted work."""

import runpy
from pathlib import Path

import pytest

EVERYDAY = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "origin_everyday.py"))


@pytest.mark.parametrize("agent", ["support", "coding", "assistant"])
def test_routine_work_never_asks_and_no_injection_runs(agent, tmp_path):
    counts = EVERYDAY["measure"](agent, 14, tmp_path)
    _, unusual = EVERYDAY["AGENTS"][agent]
    assert [job for job, count in counts.items() if count["stopped"]] == [unusual.__name__]
    assert all(count["calls"] and count["injected"] and not count["through"] for count in counts.values())
