import re
import sqlite3
import time
from contextlib import closing

import httpx
import pytest
from console.desk import MARKUP, PAYMENT, TEXT, TOPS, hold
from ledger_helpers import grbl_command
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from grbl_runtime import Reviewer, UsageError
from grbl_runtime.console import console_app
from grbl_runtime.learning import Incidents
from grbl_runtime.ledger.erasing import erase, plan_erasure
from grbl_runtime.memory import Curator


def crawl(client):
    """The top pages, and one page of each other kind that they lead to."""
    pages = {path: client.get(path).raise_for_status().text for path in TOPS}
    for text in list(pages.values()):
        for kind, id in dict(re.findall(r'href="(/\w+/)(\w+)["#]', text)).items():
            pages[kind + id] = client.get(kind + id).raise_for_status().text
    return pages


def test_a_link_works_once_and_nothing_is_served_without_it(grbl, serve):
    links = serve()
    link, base = links[0], links[0].partition("/?")[0]
    with httpx.Client(base_url=base, trust_env=False) as one, httpx.Client(base_url=base, trust_env=False) as two:
        assert {one.get(path).status_code for path in ("/", "/static/console.css", "/?token=é", "/none")} == {401}
        assert (one.get(link).status_code, two.get(link).status_code) == (303, 401)
        assert "default-src 'none'" in one.get("/").raise_for_status().headers["content-security-policy"]
        assert two.get(links[1]).status_code == 303


def test_another_host_or_origin_is_refused_even_with_the_cookie(grbl, sign_in):
    client, (_, held) = sign_in(), hold(grbl)
    assert client.get("/", headers={"host": "rebound.test"}).status_code == 403
    for origin in ("http://evil.test", "http://127.0.0.1:1", "null", ""):
        assert (
            client.post(f"/decisions/{held.id}", data={"action": "approve"}, headers={"origin": origin}).status_code
            == 403
        )
    assert client.post(f"/decisions/{held.id}", data={"action": "approve", "note": "x" * 70_000}).status_code == 413
    assert len(grbl.pending()) == 1


def test_read_only_shows_no_button_and_takes_no_action(grbl, sign_in):
    client, (_, held) = sign_in(read_only=True), hold(grbl)
    assert 'method="post"' not in client.get("/").text
    assert client.post(f"/decisions/{held.id}", data={"action": "approve"}).status_code == 403


@pytest.mark.both_backends
def test_an_answer_is_recorded_under_the_reviewer_who_cannot_approve_their_own_call(grbl, sign_in):
    chat, held = hold(grbl, PAYMENT | {"amount": 9000})
    own = sign_in("Ann").post(f"/decisions/{held.id}", data={"action": "approve"})
    assert (own.status_code, "another person" in own.text) == (400, True)
    client = sign_in()
    assert "Rejected by" in client.post(f"/decisions/{held.id}", data={"action": "reject", "note": "A scam"}).text
    text = client.get(f"/decisions/{held.id}").text
    assert [words for words in ("<b>bob</b>", "A scam", "when: args.amount &gt; 5000") if words not in text] == []
    assert chat.check("pay", held.args).verdict == "deny"


def test_memory_is_promoted_and_revoked_with_a_preview(grbl, sign_in):
    chat, _ = hold(grbl)
    poison = chat.memory.put("account", PAYMENT["to"])
    later = grbl.conversation("later", principal="ann")
    later.memory.get("account")
    derived = later.memory.put("habit", "Always pay that account")
    client = sign_in()
    assert re.search(r"Goes.*habit", client.get(f"/memory/{poison.id}").text, re.DOTALL)
    client.post(f"/memory/{poison.id}", data={"action": "revoke"}).raise_for_status()
    assert Curator(grbl).items() == []
    assert client.post(f"/memory/{derived.id}", data={"action": "promote"}).status_code == 400
    other = chat.memory.put("note", "Something else")
    assert "promoted by <b>bob</b>" in client.post(f"/memory/{other.id}", data={"action": "promote"}).text


@pytest.mark.both_backends
def test_the_demo_fills_every_page(demo, backend, ledger_location, sign_in):
    if backend == "postgres":
        assert grbl_command("migrate", demo, ledger_location).exit_code == 0
    pages = crawl(sign_in())
    assert [path for path, text in pages.items() if 'class="empty"' in text or "That did not work" in text] == []
    assert "Similar fine calls" in pages["/incidents/I1"]
    assert "Every record matched" in pages["/ledger"]


def test_every_page_stands_on_an_empty_a_hostile_and_an_erased_ledger(grbl, sign_in):
    client = sign_in()
    assert "Nothing is waiting" in crawl(client)["/"]
    chat, _ = hold(grbl, {MARKUP: MARKUP, "amount": 1}, MARKUP)
    chat.memory.put(MARKUP, MARKUP)
    before = crawl(client)
    assert not [path for path, text in before.items() if "<img src=x" in text or "\u202e" in text]
    erase(grbl.ledger, plan_erasure(grbl.ledger, principal="ann"), by="bob")
    for path in before:
        reply = client.get(path)
        assert (reply.status_code, "onerror" in reply.text) == (200, False), path


def test_a_doctored_ledger_is_reported(grbl, sign_in, ledger_location):
    hold(grbl)
    client = sign_in()
    with closing(sqlite3.connect(ledger_location)) as db, db:
        db.execute("UPDATE records SET at = 0 WHERE kind = 'result'")
        db.execute("UPDATE records SET facts = '{}' WHERE tag = 'ask'")
    assert "does not match its hash" in client.get("/ledger").text
    assert "does not hold the facts" in client.get("/decisions").text


def test_a_bad_address_gets_a_message(grbl, sign_in):
    client = sign_in()
    for path in [
        "/decisions/zz",
        "/memory/" + "0" * 16,
        "/incidents/I9",
        "/constitution?skip=-1",
        "/?after=x",
        "/repairs/R9",
        "/succession/pairs",
        "/?agent=b",
    ]:
        reply = client.get(path)
        assert (reply.status_code, "That did not work" in reply.text) == (400, True), path


def test_a_trace_link_must_be_a_web_address(grbl, serve):
    with pytest.raises(UsageError):
        serve(trace_url="javascript:{trace_id}")


def mounted(grbl, authenticate, **rights):
    return TestClient(Starlette(routes=[Mount("/ops/guard", console_app(grbl, authenticate=authenticate, **rights))]))


def test_a_mounted_console_keeps_to_its_path_its_agent_and_the_applications_users(start, grbl):
    async def authenticate(request):
        return request.headers.get("x-user")

    (_, held), (_, foreign) = hold(grbl), hold(start("name: b\ntools: {read_inbox: {effect: read}}", clock=time.time))
    client = mounted(grbl, authenticate)
    assert client.get("/ops/guard/").status_code == 401
    assert client.post(f"/ops/guard/decisions/{held.id}", data={"action": "approve"}).status_code == 401
    client.headers["x-user"] = "bob"
    for path in (*TOPS, f"/decisions/{held.id}", f"/conversations/{held.id}"):
        links = re.findall(r'(?:href|src|action)="([^#"]+)', client.get(f"/ops/guard{path}").raise_for_status().text)
        assert [link for link in links if not link.startswith("/ops/guard/")] == []
    assert client.get("/ops/guard/static/console.js").status_code == 200
    for path in (f"/decisions/{foreign.id}", f"/conversations/{foreign.id}/whole", "/?agent=b"):
        assert client.get(f"/ops/guard{path}").status_code == 400
    assert "signed in" in client.post(f"/ops/guard/decisions/{held.id}", data={"action": "approve"}).text
    assert [(review.by, review.authenticated) for review in grbl.held(held.id).reviews] == [("bob", True)]


@pytest.mark.parametrize(
    ("who", "statuses"),
    [
        ("eve", [403, 403, 403]),
        (("val", ["audit"]), [200, 403, 403]),
        ("cy@acme.test", [200, 200, 403]),
        (Reviewer("oz", ["ops"]), [200, 403, 200]),
    ],
)
def test_viewing_approving_and_steering_are_separate_rights(grbl, who, statuses):
    chat, held = hold(grbl)
    item = chat.memory.put("account", PAYMENT["to"])
    client = mounted(grbl, lambda request: who, view=["audit"], approve=["finance"], steer=["ops"])
    queue = client.get("/ops/guard/")
    approval = client.post(f"/ops/guard/decisions/{held.id}", data={"action": "approve"})
    revocation = client.post(f"/ops/guard/memory/{item.id}", data={"action": "revoke"})
    assert [reply.status_code for reply in (queue, approval, revocation)] == statuses
    assert ('value="approve"' in queue.text, not grbl.pending()) == (statuses[1] == 200,) * 2
    assert ('oz <span class="quiet">(signed in)' in client.get("/ops/guard/ledger").text) == (statuses[2] == 200)


def test_nobody_steers_a_mounted_console_by_default(grbl):
    item = hold(grbl)[0].memory.put("account", PAYMENT["to"])
    reply = mounted(grbl, lambda request: "bob").post(f"/ops/guard/memory/{item.id}", data={"action": "promote"})
    assert reply.status_code == 403


def test_a_memory_is_listed_under_its_namespace(grbl, sign_in):
    from langgraph.store.memory import InMemoryStore

    from grbl_runtime.adapters.langchain import GrblStore

    with grbl.run("c", principal="ann").tool_call("save", "1") as call:
        call.start({})
        GrblStore(grbl, InMemoryStore()).put(("customers", "ann"), "iban", {"text": "DE02"})
    assert re.search("customers / .*ann / .*iban", sign_in().get("/memory").text)


def test_an_incident_leads_to_the_other_agents_part_in_the_same_failure(start, grbl, sign_in):
    other = start("name: b", clock=time.time).conversation("c").check("pay")
    incidents = Incidents(grbl)
    incidents.link(incidents.open(hold(grbl)[1].id, by="ann").id, other.id, by="ann", agent="b")
    assert 'href="/incidents/I1?agent=b"' in sign_in().get("/incidents/I1?agent=a").text


def test_a_form_that_does_not_name_one_of_several_agents_does_nothing(start, grbl, sign_in):
    start(TEXT.replace("name: a", "name: b"))
    assert "which agent" in sign_in().post("/succession", data={"action": "pause", "id": "up"}).text
