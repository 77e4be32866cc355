import json

import pytest
from click.testing import CliRunner
from succession_agent import constitution

from grbl_runtime.cli import main

LIVE = "probe: 0.2, deadline: 1d"


@pytest.fixture
def plan(tmp_path):
    def plan(options, arguments):
        (tmp_path / "c.yaml").write_text(constitution(options))
        command = f"succession plan -c {tmp_path / 'c.yaml'} --per-day 1000 --json {arguments}"
        done = CliRunner().invoke(main, command.split())
        return json.loads(done.stdout) if done.exit_code == 0 else done.output

    return plan


@pytest.mark.parametrize(
    ("options", "arguments", "simulated"),
    [
        ("", "--gain 0.05", 1194),
        ("margin: 0.05", "--gain 0", 1259),
        ("shadow: {sample: 0.2}", "--gain 0.05", 5912),
        ("familywise: true", "--gain 0.05 --contexts 14", 14 * 1702),
        ("probe: 0.05", "--gain 0.10", 3465),
        (f"{LIVE}, missing: ignore", "--gain 0.15 --rated 0.2", 4800),
    ],
)
def test_the_forecast_is_near_the_simulated_median(plan, options, arguments, simulated):
    top = plan(options, arguments)["rungs"][3]
    assert 1 / 1.3 < top["conversations"] / simulated < 1.3
    assert top["days"] == pytest.approx(top["conversations"] / 1000, abs=0.001)


def test_shadows_cost_and_a_cheaper_probe_saves(plan):
    shadowed = plan("", "--gain 0.1 --cost 1 1 --evaluation-cost 0.5")["rungs"][3]
    assert shadowed["extra_cost"] == pytest.approx(2 * shadowed["conversations"], rel=0.01)
    prices = "models: {old: {input_price: 2}, new: {input_price: 1}}"
    first = plan(f"{LIVE}, {prices}", "--gain 0.1 --tokens 1000000 0")["rungs"][0]
    assert first["extra_cost"] == pytest.approx(-0.2 * first["conversations"], rel=0.01)


@pytest.mark.parametrize(("arguments", "advice"), [("--gain 0", "`margin`"), ("--gain 0.15 --rated 0.2", "`missing`")])
def test_a_hopeless_set_up_is_told_what_to_change(plan, arguments, advice):
    found = plan(LIVE, arguments)
    assert (found["rungs"], advice in found["notes"][0]) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "message"), [("--gain 5", "gain: "), ("--gain 0.4", "up to 1"), ("x --gain 0", '"x"')]
)
def test_impossible_figures_are_refused(plan, arguments, message):
    assert message in plan("", arguments)
