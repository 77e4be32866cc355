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


def test_a_long_payload_reads_as_it_was_written(start):
    grbl, result = start(MAIL), [{"id": 2**62, "é": [0.1, None, "\n“" * 2**20]}]
    chat = grbl.conversation("t")
    chat.record(chat.check("fetch"), result)
    assert next(grbl.ledger.backwards(chat.stream)).payload == {"result": result}
