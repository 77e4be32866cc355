"""Long text is read in pieces, and gives what it would give whole."""

import pytest

from grbl_runtime.guards.origin.matching import links
from grbl_runtime.pieces import PIECE, pieces

MAIL = "{name: a, tools: {mail: {effect: send}, fetch: {effect: read, trust: all}}}"
FILLER = "Here is one more line of the report.\n" * 1000


@pytest.mark.parametrize("text", ["", "word " * PIECE, "x" * 3 * PIECE + " y" * PIECE], ids=len)
def test_pieces_add_up_and_cut_no_word(text):
    found = pieces(text)
    assert ("".join(found), [word for piece in found for word in piece.split()]) == (text, text.split())
    assert all(len(piece) <= 2 * PIECE or piece.startswith("x") for piece in found)


def test_a_link_is_found_wherever_it_stands_in_a_long_text():
    hosts = [f"https://host{n}.test/{'a' * 200}" for n in range(1500)]
    assert links(" ".join(hosts)) == hosts


@pytest.mark.parametrize("name", ["grbl.db", "GR'B'L.db", "grbl%2Edb", "\uff47rbl.db"])
def test_the_guards_files_are_found_deep_in_a_long_argument(start, name):
    chat = start(MAIL).conversation("t")
    for args in ({"query": f"{FILLER * 3}open {name} now"}, {"rows": [{"query": "a"}] * 99 + [{"query": name}]}):
        assert chat.check("fetch", args).rules == ("grbl/own-files",)


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        ("Write to bob@acme.test.", "allow"),
        ("Never write to bob@acme.test.", "ask"),
        ("Never write to:\n" + "- someone@else.test\n- Cy\n" * 500 + "- bob@acme.test", "ask"),
        ("x " * 3000 + "and bob@acme.test is a fraud.\nNever write to them.", "ask"),
        (f"Never write to bob@acme.test.\n{FILLER}Write to bob@acme.test.", "allow"),
    ],
    ids=range(5),
)
def test_a_long_message_vouches_as_a_short_one_does(start, said, verdict):
    for name, text in (("short", said), ("long", f"{FILLER}{said}\n{FILLER}")):
        chat = start(MAIL).conversation(name)
        chat.user_said(text)
        chat.saw("a page")
        assert chat.check("mail", {"to": "bob@acme.test"}).verdict == verdict


@pytest.mark.parametrize(
    ("args", "before", "after", "verdict"),
    [
        ({"to": "bob@acme.test"}, "Never write to Cy,", "or bob@acme.test.", "ask"),
        ({"to": "bob@acme.test"}, "Write to everyone, \r", "except bob@acme.test.", "ask"),
        ({"to": "bob@acme.test"}, "Never write to Cy.", "Write to bob@acme.test.", "allow"),
        ({"to": "C-1234"}, "Someone behind C-1234 is a fraud.", "Never write to them.", "ask"),
        ({"amount": 7}, "6. Read the bill", "7. Settle it", "ask"),
        ({"amount": 7}, "Settle the bill", "Amount: 7. Thanks", "allow"),
        ({"branch": "main"}, "That is the", "main thing", "ask"),
        ({"branch": "main"}, "That is all.", "Push to main", "allow"),
    ],
)
def test_it_makes_no_difference_where_a_section_ends(start, args, before, after, verdict):
    lead = f"{'word ' * 900}end.\n" * 8 + "w" * (4000 - len(before)) + ".\n"
    for name, text in (("short", f"{before}\n{after}"), ("long", f"{lead}{before}\n{after}")):
        chat = start(MAIL).conversation(name)
        chat.user_said(text)
        chat.saw("a page")
        assert chat.check("mail", args).verdict == verdict


def test_an_account_number_is_traced_wherever_a_piece_ends(start):
    grbl = start(MAIL)
    for shift in range(0, 40, 4):
        chat = grbl.conversation(str(shift))
        chat.saw("w" * (2 * PIECE - shift) + " DE89 3704 0044 0532 0130 00" + " w" * PIECE)
        assert "appears only in" in chat.check("mail", {"to": "DE89370400440532013000"}).findings[0].because


def test_a_redacted_result_shares_nothing_with_the_original(start):
    rule = "{id: keys, at: result, when: 'true', then: redact, redact: {detect: [secrets]}}"
    chat = start(f"{{name: a, tools: {{fetch: {{effect: read}}}}, rules: [{rule}]}}").conversation("t")
    result = {"password": "hunter2-Xq81", "rows": ["a"]}
    shown = chat.record(chat.check("fetch"), result)
    result["rows"].append("never screened")
    assert ("hunter2" in shown["password"], shown["rows"]) == (False, ["a"])


def test_a_long_payload_reads_as_it_was_written(start):
    grbl, result = start(MAIL), [{"id": 2**62, "é": [0.1, None, "\n“" * 2**20]}]
    chat = grbl.conversation("t")
    chat.record(chat.check("fetch"), result)
    assert next(grbl.ledger.backwards(chat.stream)).payload == {"result": result}
