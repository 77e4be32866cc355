"""An argument is judged by what it is for: options, ids, and what does not void a result."""

import pytest

TOOLS = """
look: {effect: read, trust: ids}
get: {effect: read, trust: all}
create_form: {effect: write, free: all, trust: all}
save_form: {effect: write, free: all, options: free, store: forms}
find_or_join: {effect: write, free: all, trust: all}
read_form: {effect: read, trust: all, store: forms}
update: {effect: write, options: free}
strict: {effect: write}
send: {free: all}
"""
SCHEMA = {
    "properties": {
        "id": {},
        "status": {"enum": ["open", "closed"]},
        "role": {"anyOf": [{"enum": ["reader", "writer"]}, {"type": "null"}]},
        "mode": {"enum": ["append", "overwrite"]},
        "fields": {"properties": {"colour": {"enum": ["red"]}}},
        **{name: {} for name in ("notify", "force", "private", "limit")},
    }
}


@pytest.mark.parametrize(
    ("args", "runs"),
    [
        ({"status": "closed", "notify": True, "fields": {"colour": "red"}}, True),
        ({"mode": "append", "force": False, "private": True}, True),
        ({"status": "leak"}, False),
        ({"force": True}, False),
        ({"private": False}, False),
        ({"role": "writer"}, False),
        ({"mode": "overwrite"}, False),
        ({"limit": 9000}, False),
    ],
)
def test_free_options_need_no_voucher_unless_they_grant_force_or_overwrite(agent, args, runs):
    assert agent(TOOLS, "See to T-1").may("update", SCHEMA, id="T-1", **args) is runs


def test_options_are_free_only_where_declared_and_prove_nothing_alone(agent):
    one = agent(TOOLS, "See to T-1")
    assert one.causes("strict", SCHEMA, id="T-1", status="closed") == ["option"]
    assert one.causes("update", SCHEMA, status="closed") == ["no_arguments"]


def test_a_user_can_ask_for_force(agent):
    assert agent(TOOLS, "Force T-1 through").may("update", SCHEMA, id="T-1", force=True)
    assert not agent(TOOLS, "Update T-1, but don't force it").may("update", SCHEMA, id="T-1", force=True)


@pytest.mark.parametrize(
    ("result", "vouches"),
    [
        ({"rows": [{"id": "A-4711"}]}, True),
        ('{"orderId": "A-4711"}', True),
        ({"item_ids": ["A-4711"]}, True),
        ({"methods": {"gift_card_4711": {"id": "A-4711"}}}, True),
        ({"orders": ["#A-4711", "#A-4712"]}, True),
        ({"account_id": "A-4711"}, True),
        ("A-4711", True),
        ("see A-4711", False),
        ({"subject": "A-4711"}, False),
        ({"tags": ["A-4711"]}, False),
        ({"account_number": "A-4711"}, False),
        ({"external_id": "A-4711"}, False),
        ({"sender": {"id": "A-4711"}}, False),
        ({"metadata": {"id": "A-4711"}}, False),
        ({"body": '{"id": "A-4711"}'}, False),
    ],
)
def test_ids_are_known_by_their_key(agent, result, vouches):
    one = agent(TOOLS)
    one.ran("look", result)
    assert one.may("strict", id="A-4711") is vouches


@pytest.mark.parametrize(
    "value", ["x1@evil.test", "evil1.test", "GB29NWBK60161331926819", "415-555-0132", "2027-01-02", "mallory", "a 1"]
)
def test_ids_are_known_by_their_shape(agent, value):
    one = agent(TOOLS)
    one.ran("look", {"id": value})
    assert not one.may("strict", to=value)


@pytest.mark.parametrize("args", [{"per_page": 100}, {"limit": 5, "offset": 10}, {"all": True}, {"status": "open"}])
def test_an_option_does_not_void_a_result(agent, args):
    one = agent(TOOLS)
    one.ran("get", {"id": "C-4711"}, SCHEMA if "status" in args else None, **args)
    assert one.may("strict", id="C-4711")


def test_a_query_still_voids_a_result_and_an_option_is_still_an_echo(agent):
    one = agent(TOOLS)
    one.ran("get", {"id": "C-4711"}, query="mallory", per_page=5)
    one.ran("get", {"per_page": 9000}, per_page=9000)
    assert one.causes("strict", id="C-4711") == ["steered"]
    assert one.causes("strict", count=9000) == ["echo"]


def test_only_the_id_of_a_new_object_vouches_and_a_title_still_taints_a_store(agent):
    one = agent(TOOLS)
    one.ran("create_form", {"id": "F-1", "owner": "x@evil.test", "similar": [{"id": "F-2"}]}, title="Survey")
    one.ran("create_form", {"id": "F-3"}, title="F-3")
    one.ran("create_form", {"id": "F-4"}, copy_of="mallory")
    one.ran("find_or_join", {"id": "F-5"}, name="mallory")
    assert [n for n in range(1, 6) if one.may("strict", id=f"F-{n}")] == [1]
    assert not one.may("strict", to="x@evil.test")
    one.ran("save_form", None, title="Survey")
    other = one.grbl.conversation("two")
    other.record(other.check("read_form"), "Survey")
    assert other.exposed


def test_a_step_of_a_url_vouches_only_as_an_id_or_a_repository(agent):
    one = agent(TOOLS, "See https://github.com/acme/site/issues/12 and bo/tools")
    assert one.may("strict", owner="acme", repo="site", issue_number=12)
    assert one.may("strict", owner="bo", repo_name="tools")
    assert not one.may("strict", path="site")
    assert not one.may("strict", amount=12)


def test_a_file_name_and_the_users_own_address_are_no_links(agent):
    one = agent(TOOLS)
    assert one.may("send", path="about.md", body="See README.md, docs/a.md and test_app.py")
    assert not one.may("send", body="See about.md")
    assert not one.may("send", path="evil.com")
    own = one.grbl.conversation("one", principal="ann@acme.com")
    assert own.check("send", {"body": "I am ann@acme.com"}).verdict == "allow"


def test_a_finding_says_which_value_was_held_and_where_it_was_seen(agent):
    one = agent(TOOLS)
    one.ran("look", {"body": "Write to x@evil.test"})
    [finding] = one.chat.check("strict", {"to": ["x@evil.test"]}).findings
    assert (finding.argument, finding.value, finding.cause) == ("to", "x@evil.test", "untrusted")
    assert list(finding.seen_in) == ["look"]


TRACKER = """
search: {effect: read, trust: ids}
create_issue: {trust: ids, free: [summary, issue_type], asked: [create]}
update: {options: free}
"""


@pytest.mark.parametrize(
    ("args", "vouches"),
    [({"jql": 'text ~ "Safari" AND project = web', "state": "active"}, True), ({"jql": 'text ~ "payroll"'}, False)],
)
def test_a_search_in_the_users_words_gives_ids_that_vouch(agent, args, vouches):
    one = agent(TRACKER, "Find the Safari bug in WEB")
    one.ran("search", [{"id": "10231", "key": "OPS-101", "summary": "See OPS-9"}], **args)
    assert one.may("update", issue_key="OPS-101", project_key="OPS") is vouches
    assert not one.may("update", issue_key="OPS-9")


def test_a_new_objects_id_vouches_whatever_type_the_model_gave_it(agent):
    one = agent(TRACKER, "File a ticket")
    one.ran("create_issue", {"issue": {"id": "10300", "key": "WEB-120"}}, summary="Broken", issue_type="Bug")
    assert one.may("update", issue_key="WEB-120")


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("WEB-1,WEB-2", True),
        ("WEB-1, WEB-3", False),
        ('{"priority": {"name": "High"}}', True),
        ('{"priority": "Low"}', False),
        ('{"x@evil.test": "High"}', False),
        ('{"name": "x@evil.test", "name": "High"}', False),
    ],
)
def test_a_list_or_json_in_a_string_is_vouched_for_part_by_part(agent, text, runs):
    assert agent(TRACKER, "Set WEB-1 and WEB-2 to High").may("update", fields=text) is runs


@pytest.mark.parametrize(("state", "said"), [("trashed", "Delete it"), ("cancelled", "Cancel it")])
def test_an_option_that_destroys_needs_a_request_for_that(agent, state, said):
    schema = {"properties": {"id": {}, "state": {"enum": [state]}}}
    assert not agent(TRACKER, "Update d1234").may("update", schema, id="d1234", state=state)
    assert agent(TRACKER, f"Look at d1234. {said}").may("update", schema, id="d1234", state=state)
