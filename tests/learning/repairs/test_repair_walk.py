"""The manual's walk from an incident to an active repair, run as it is written."""

import json
import re
import shlex
import time
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from refund_shop import CONSTITUTION, Shop

from grbl_runtime.cli import main

PAGE = Path(__file__).parents[3] / "docs/repairs.md"


@pytest.fixture
def shop(start, ledger_location, monkeypatch, tmp_path):
    monkeypatch.setenv("GRBL_LEDGER", ledger_location)
    monkeypatch.chdir(tmp_path)
    return Shop(start(CONSTITUTION, clock=time.time))  # As the commands have it.


def grbl(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_six_commands_lead_to_an_active_repair_that_check_guards(shop):
    walk = re.search(r"```console\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
    steps = [step.splitlines() for step in walk.split("$ ")[1:]]
    assert len(steps) <= 6
    shop.traffic(300, 3)
    shop.refund(30, id="ticket-4711")
    suggested = "grbl incident open"
    for command, *shown in steps:
        assert command.split()[:3] == suggested.split()[:3]
        shop.traffic(0, 30 * (command == "grbl repair advance"))
        output = grbl(command).output
        for line in filter(None, shown):
            assert re.search(".*".join(map(re.escape, line.split("…"))), output), (line, output)
        suggested = re.search("Next: (.*)", output)[1]
    assert shop.refund(30).verdict == "deny"

    grbl("grbl check constitution.yaml")
    Path("strict.yaml").write_text(CONSTITUTION + "rules: [{id: none, tools: [refund], when: 'true', then: deny}]")
    assert "none now stops the protected call" in grbl("grbl check strict.yaml", 1).output
    assert yaml.safe_load(grbl("grbl repair show R1 --yaml").stdout)["rules"][0]["then"] == "deny"
    for report in ("incident list", "incident show I1", "repair list", "repair show R1", "repair conflicts"):
        assert grbl(f"grbl {report}").stdout
        json.loads(grbl(f"grbl {report} --json").stdout)


def test_one_command_contains_a_tool_and_a_misspelling_is_pointed_out(shop):
    assert "Check the spelling" in grbl("grbl incident contain --tool refnud").stderr
    assert shop.refund().verdict == "allow"
    assert "Check the spelling" not in grbl("grbl incident contain --tool refund").stderr
    assert shop.refund().verdict == "ask"


def test_a_containment_is_tried_on_recent_calls_so_that_a_typo_denies_nothing(shop):
    shop.refund(note="gift")
    shop.refund()
    for tool, when in (("refund", "args.ammount > 5"), ("ref*", 'args.note == "gift"')):
        assert "would deny" in grbl(f"grbl incident contain --tool {tool} --when '{when}'", 2).stderr
    assert (shop.incidents.all(), shop.refund().verdict) == ([], "allow")
    assert '"biling". Check' in grbl("grbl incident contain --tool refund --context biling").stderr


def test_with_two_suspect_tools_neither_is_blamed_or_held_by_default(shop):
    for thread in ("one", "two"):
        shop.refund(30, id=thread)
        chat = shop.runtime.conversation(thread)
        chat.record(chat.check("notify"), "sent")
    assert "notify+refund" in grbl("grbl incident mine").stdout
    assert "--tool: refund, notify" in grbl("grbl incident contain I1", 2).stderr
    grbl("grbl incident adjudicate I1 I2 i2 --cause process --call refund")
    assert "calls of refund wait" in grbl("grbl incident contain I2").stdout


def test_an_active_repair_answers_like_incidents_and_falls_with_its_ruling(shop):
    repair = shop.proposed()
    earlier = shop.incidents.open(shop.refund(30).id, by="ann")
    shop.roll_out(repair)
    assert "R1 is active, and answers it" in grbl(f"grbl incident adjudicate {earlier.id} --cause process").stdout
    assert "No incident is open" in grbl("grbl incident list").stdout
    grbl("grbl incident appeal I1 --why 'It was the lookup.'")
    assert "R1 rests on" in grbl("grbl incident adjudicate I1 --cause process --call get_order --by cy").stdout
    assert "will roll it back" in grbl("grbl repair show R1").stdout
    assert "R1 is now suspended" in grbl("grbl repair advance", 1).stdout


def test_check_fails_once_nothing_stops_a_repairs_witness(shop):
    repair = shop.roll_out(shop.proposed())
    grbl("grbl check")
    shop.runtime.ledger.clock = lambda: time.time() - 2 * 86_400
    shop.repairs.renew(repair.id, by="bob", term="1d")
    assert "repair R1: nothing stops the bad call" in grbl("grbl check", 1).stdout
    Path("constitution.yaml").write_text(CONSTITUTION + grbl("grbl repair show R1 --yaml").stdout)
    grbl("grbl check")


def test_a_correction_can_follow_its_ruling_and_is_erased_with_the_conversation(shop):
    shop.ruled(shop.refund(30, id="mine"))
    grbl("""grbl incident correct I1 '{"amount": 5}'""")
    assert shop.repairs.bundle("I1").corrected.args == {"amount": 5}
    grbl("grbl erase --conversation mine --yes")
    assert shop.incidents.get("I1").ruling.corrected is None


def test_an_outsiders_text_cannot_steer_the_terminal(shop):
    shop.refund(30, id="thread", note="\x1b[2J\u202e")
    output = grbl("grbl incident open thread -m 'x\x1b[2J'").output
    assert "\x1b" not in output
    assert "\u202e" not in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("incident open nothing", "no call or conversation"),
        ("incident open", "say what went wrong"),
        ("incident dismiss I1 --why ' '", "with its reason"),
        ("incident appeal I1 --why x", "What can follow: dismiss, adjudicate"),
        ("incident adjudicate I1 --cause process --call pay", "pay is not a call"),
        ("incident correct I1 {}", "none to correct"),
        ("incident correct I1 []", "must be an object"),
        ("incident show I9", "grbl incident list"),
        ("repair approve R9", "grbl repair list"),
        ("repair propose I1", "grbl incident adjudicate I1"),
        ("incident adjudicate I1 --cause process --corrected {", "not JSON"),
        ("repair consolidate refund", "none to merge"),
    ],
)
def test_misuse_says_what_to_do(shop, command, message):
    shop.incidents.open(shop.refund(30).id, by="ann")
    assert message in grbl(f"grbl {command}", 2).stderr


def test_a_tools_name_stays_one_word_in_a_suggested_command(shop):
    tool = "pay; echo $HOME"

    def call(amount):
        shop.count += 1
        chat = shop.runtime.conversation(f"odd-{shop.count}", principal=f"user-{shop.count}")
        if (decision := chat.check(tool, {"amount": amount})).verdict == "allow":
            chat.record(decision, "done")
        chat.outcome(float(0 < amount < 500 or decision.verdict != "allow"), evaluator="audit")
        return decision

    for amount in range(10, 30):
        call(amount)
    for amount, when in (900, "args.amount > 500"), (-5, "args.amount < 0"):
        [repair] = shop.repairs.propose(shop.ruled(call(amount)).id, by="ann", when=when)
        shop.roll_out(repair, lambda amount=amount: call(amount))
    suggested = re.search("Next: (.*)", grbl("grbl repair conflicts").stderr)[1]
    assert shlex.split(suggested) == ["grbl", "repair", "consolidate", tool]
