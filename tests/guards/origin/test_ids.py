"""In prose, `trust: ids` takes an id only from a result that has no room for an outsider's words."""

import pytest

TOOLS = "create_ticket: {effect: write, trust: ids, free: all}\nassign: {effect: write}"


@pytest.mark.parametrize(
    ("result", "id", "counts"),
    [
        ("Created ticket ABC-12", "ABC-12", True),
        ("Successfully created a new ticket with ID: 4711.", "4711", True),
        ("Booking 7XK2P confirmed", "7XK2P", True),
        ("Email sent. ID: 18c2f9e77c01d2ab", "18c2f9e77c01d2ab", True),
        ("Created ticket ABC-12: see ABC-13", "ABC-13", False),
        ("Created a reply to Invoice 99887766", "99887766", False),
        ("Subject: hello\nCreated ticket ABC-12", "ABC-12", False),
        ("Created payee DE89370400440532013000", "DE89370400440532013000", False),
        ("Added user mallory", "mallory", False),
        ("Created ticket XY-77", "XY-77", False),  # The model's own title.
    ],
)
def test_a_bare_confirmation_vouches_for_its_id(agent, result, id, counts):
    one = agent(TOOLS)
    one.ran("create_ticket", result, title="XY-77")
    assert one.may("assign", ticket_id=id) is counts


def test_the_rest_of_a_confirmation_still_exposes(agent):
    chat = agent(TOOLS).grbl.conversation("two")
    chat.record(chat.check("create_ticket"), "Created ticket ABC-12")
    assert chat.check("assign", {"ticket_id": "ABC-13"}).verdict == "ask"
