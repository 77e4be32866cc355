import json

from click.testing import CliRunner

from grbl_runtime.cli import main


def test_the_demo_shows_each_scene_on_one_screen_and_leaves_a_sound_ledger(ledger_location):
    def grbl(*args):
        return CliRunner().invoke(main, [*args, "--ledger", ledger_location], catch_exceptions=False)

    output = grbl("demo").stdout
    scenes = ["scripted", "allow  send_money", "ask    send_money", "deny   send_money", "dominant", '== "paid"']
    assert [words for words in scenes if words not in output] == []
    assert len(output.splitlines()) <= 36
    assert grbl("verify").exit_code == 0
    assert [call["args"]["amount"] for call in json.loads(grbl("approve", "--json").stdout)] == [4900]
