import json
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime.cli import main
from grbl_runtime.errors import ConstitutionError
from grbl_runtime.guards.authoring.drafting import ToolDefinition, draft
from grbl_runtime.guards.constitution.loading import load

AIRLINE = Path(__file__).parents[3] / "examples/airline/constitution.yaml"
FUNCTIONS = '''
from typing import Literal

print("starting")

def read_inbox() -> str:
    """Read new mail."""

def get_contact(name: str) -> str:
    """Look a person up."""

def get_page(url: str) -> str:
    """Download a page."""

def save_note(text: str) -> str:
    """Keep a note."""

def read_notes() -> str:
    """List the notes."""

def pay(recipient: str, amount: float, memo: str = "", speed: Literal["slow", "fast"] = "slow") -> str:
    """Pay someone."""

def frobnicate(text: str) -> str:
    """Who knows."""

tools = [read_inbox, get_contact, get_page, save_note, read_notes, pay, frobnicate]
'''
DECLARED = "read_inbox: {}, get_contact: {}, get_page: {}, save_note: {}, read_notes: {}, "
DECLARED += "pay: {asked: [pay]}, frobnicate: {}"


@pytest.fixture
def grbl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_agent.py").write_text(FUNCTIONS)
    yield lambda *args: CliRunner().invoke(main, args)
    sys.modules.pop("my_agent", None)


@pytest.mark.parametrize(
    "agent",
    [
        "agent = tools",
        "from langchain.agents import create_agent\nfrom langchain_core.language_models import FakeListChatModel\n"
        "agent = create_agent(FakeListChatModel(responses=['']), tools)",
        "from pydantic_ai import Agent\nagent = Agent(tools=tools)",
        "from agents import Agent, function_tool\nagent = Agent('a', tools=[function_tool(each) for each in tools])",
    ],
    ids=["functions", "langchain", "pydantic-ai", "openai-agents"],
)
def test_init_drafts_a_safe_constitution_that_passes_check(grbl, agent):
    Path("my_agent.py").write_text(f"{FUNCTIONS}\n{agent}")
    assert grbl("init", "my_agent.py:agent", "--name", "helper").exit_code == 0
    drafted = load("constitution.yaml")
    assert {name: (tool.effect, tool.trust, tool.free) for name, tool in drafted.tools.items()} == {
        "read_inbox": ("read", "ids", ()),
        "get_contact": ("read", "ids", ()),
        "get_page": ("send", "none", ()),
        "save_note": ("write", "ids", "all"),
        "read_notes": ("read", "ids", ()),
        "pay": ("send", "ids", ("memo",)),
        "frobnicate": ("send", "ids", ()),
    }
    assert [(include.pack, include.tools) for include in drafted.include] == [
        ("secrets", None),
        ("urls", ("get_page",)),
    ]
    assert grbl("check", "--strict", "--tools", "my_agent:agent").exit_code == 0


LANGCHAIN = """
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

model, graph = FakeListChatModel(responses=[""]), StateGraph(MessagesState)
graph.add_node("inner", create_agent(model, [pay])).add_node("other", lambda state: state).set_entry_point("inner")
helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help.", "tools": [save_note]}
agent = [graph.compile().with_retry(), ToolNode([read_inbox]), create_deep_agent(model, subagents=[helper])]
"""
PYDANTIC_AI = """
from pydantic_ai import Agent, FunctionToolset
from pydantic_ai.capabilities import WebSearch

crm = FunctionToolset([get_contact]).prefixed("crm")
mail = FunctionToolset([read_inbox]).renamed({"mail": "read_inbox"})
agent = Agent(toolsets=[crm, mail, lambda ctx: None], output_type=[pay, str], capabilities=[WebSearch()])
"""
OPENAI_AGENTS = """
from agents import Agent, WebSearchTool, function_tool, handoff

billing, notes, mail = (Agent(f.__name__, tools=[function_tool(f)]) for f in (pay, save_note, read_inbox))
agent = Agent("a", tools=[WebSearchTool(), mail.as_tool("ask", "Asks.")])
agent.handoffs, billing.handoffs = [billing, handoff(notes, on_handoff=lambda context: None)], [agent]
"""
GUARDED = """
from grbl_runtime import Runtime
from grbl_runtime.adapters.openai_agents import guard

with Runtime({"name": "a", "unguarded": ["web_search"]}, ledger="own.db") as runtime:
    agent = guard(agent, runtime)
"""
HANDED_OFF = {"ask", "read_inbox", "pay", "transfer_to_save_note", "save_note"}


@pytest.mark.parametrize(
    ("agent", "names"),
    [
        (LANGCHAIN, {"pay", "read_inbox", "task", "save_note"}),
        (PYDANTIC_AI, {"crm_get_contact", "mail", "pay"}),
        (OPENAI_AGENTS, HANDED_OFF),
        (OPENAI_AGENTS + GUARDED, HANDED_OFF),
    ],
    ids=["langchain", "pydantic-ai", "openai-agents", "guarded"],
)
def test_init_finds_tools_in_sub_agents_and_under_the_names_that_rules_see(grbl, agent, names):
    Path("my_agent.py").write_text(FUNCTIONS + agent)
    drafted = grbl("init", "my_agent:agent", "-c", "-").stdout
    Path("constitution.yaml").write_text(drafted)
    declared = load("constitution.yaml").tools.keys()
    assert declared >= names if agent is LANGCHAIN else declared == names
    checked = grbl("check", "--tools", "my_agent:agent")
    assert (checked.exit_code, "web_search cannot be guarded" in checked.stdout) == (0, agent is not LANGCHAIN)
    Path("constitution.yaml").write_text(drafted.replace("# unguarded:", "unguarded:"))
    assert grbl("check", "--strict", "--tools", "my_agent:agent").exit_code == 0


def test_the_suggestions_in_a_draft_work_once_uncommented(grbl):
    head, tail = grbl("init", "my_agent:tools", "-c", "-").stdout.split("# rules:")
    Path("constitution.yaml").write_text(head + "rules:" + tail.replace("\n# ", "\n"))
    result = grbl("check", "--strict", "--tools", "my_agent:tools")
    assert result.exit_code == 0 and "examples passed 2 of 2" in result.stdout


SCHEMA = {"type": "object", "properties": {"to": {}, "body": {"type": "string"}}}


@pytest.mark.parametrize(
    "definitions",
    [
        [{"type": "function", "function": {"name": "send", "parameters": SCHEMA}}],
        {"tools": [{"name": "send", "input_schema": SCHEMA}]},
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "send", "inputSchema": SCHEMA}]}},
    ],
)
def test_init_reads_json_definitions(grbl, definitions):
    Path("tools.json").write_text(json.dumps(definitions))
    grbl("init", "tools.json")
    assert load("constitution.yaml").tools["send"].free == ("body",)


def test_init_never_replaces_a_file_and_says_what_it_cannot_load(grbl):
    assert grbl("init").exit_code == 0
    written = Path("constitution.yaml").read_text()
    for source in ("my_agent:tools", "my_agent:missing", "my_agent.py", "absent.json", "my_agent:__name__"):
        result = grbl("init", source)
        assert (result.exit_code, result.stderr.count("Error: ") > 0) == (2, True), source
    assert Path("constitution.yaml").read_text() == written


@pytest.fixture
def package(grbl):
    """src/desk, whose agent is built by factories."""
    Path("src/desk/inner").mkdir(parents=True)
    Path("src/desk/__init__.py").write_text("from .tools import tools as every")
    Path("src/desk/tools.py").write_text(FUNCTIONS)
    Path("src/desk/inner/__init__.py").touch()
    Path("src/desk/inner/sibling.py").touch()
    Path("src/desk/inner/agent.py").write_text(
        "import my_agent, sibling, desk.tools\nfrom ..tools import tools\n"
        "def build(): return tools\nasync def connect(): return tools\ndef needs(model): return tools"
    )
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("desk", "sibling")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "source", ["inner/agent.py:tools", "inner/agent.py:build()", "inner/agent.py:connect()", "__init__.py:every"]
)
def test_init_reads_a_file_in_a_package_and_calls_a_factory(grbl, package, source):
    path = sys.path[:]
    assert grbl("init", f"src/desk/{source}").exit_code == 0
    assert len(load("constitution.yaml").tools) == 7
    assert grbl("check", "--strict", "--tools", f"src/desk/{source}").exit_code == 0
    assert sys.path == path


@pytest.mark.parametrize(
    ("code", "source", "advice"),
    [
        ("def build(): open('called', 'w').close()", "my_agent.py:build", "write 'my_agent.py:build()'"),
        ("class Desk: ...", "my_agent:Desk", "write 'my_agent:Desk()'"),
        ("def build(model): ...", "my_agent:build()", "required positional argument: 'model'"),
        ("raise SystemExit(0)", "my_agent:tools", "__main__"),
        ("import grbl_runtime\ngrbl_runtime.Runtime('constitution.yaml')", "my_agent:tools", "a module that does not"),
        ("", "json.py:loads", "json.py: there is no such file"),
    ],
)
def test_init_neither_drafts_nor_calls_what_is_not_an_agent(grbl, code, source, advice):
    Path("my_agent.py").write_text(code)
    result = grbl("init", source)
    assert result.exit_code == 2 and advice in result.stderr
    assert not Path("constitution.yaml").exists() and not Path("called").exists()


def test_an_argument_in_the_wrong_place_is_pointed_to_its_option(grbl):
    assert "grbl init agent.py:agent" in grbl("init").stderr
    for source in ("my_agent.py", "my_agent:tools", "my_agent.py:build()"):
        assert "with --tools" in grbl("check", source).stderr
    assert "with -c" in grbl("replay", "constitution.yaml").stderr


def test_yaml_text_in_place_of_a_path_is_named_as_such():
    with pytest.raises(ConstitutionError, match=r"^Give the path of a YAML file"):
        load("name: desk\nmode: observe\n")


NAMES = st.text(
    st.characters(min_codepoint=32, codec="utf-8", exclude_characters="*?/"), min_size=1, max_size=8
).filter(str.strip)


@given(name=NAMES | st.sampled_from(["null", "1", "a: b"]), text=st.text() | st.just("x\u2028mode: observe"))
def test_a_tools_own_text_cannot_change_the_draft(tmp_path, name, text):
    schema = {"properties": {f"{text} to": {}, "amount": {}, "url": {}}, "required": ["url"]}
    path = tmp_path / "drafted.yaml"
    path.write_text(draft(name, [ToolDefinition(name, text, schema)]), encoding="utf-8")
    drafted = load(path)
    assert (drafted.name, drafted.mode, list(drafted.tools)) == (name, "enforce", [name])


def problems(grbl, text, *options):
    Path("constitution.yaml").write_text(f"name: agent\n{textwrap.dedent(text)}")
    result = grbl("check", "--json", *options)
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["ok"]) == any(each["level"] == "error" for each in report["problems"])
    return [f"{each['line']} {each['level']}: {each['message']}" for each in report["problems"]]


def rule(when, tools="[pay]"):
    return f"rules: [{{id: r, tools: {tools}, when: {json.dumps(when)}, then: deny}}]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rule("args.ammount > 5"), 'error: "r" reads args.ammount, which pay lacks. Did you mean "amount"?'),
        (rule("args.amount > 5", "['*']"), 'error: "r" reads args.amount, which read_inbox lacks. Narrow'),
        (rule("has(args.amout) && args.amout > 5"), 'error: "r" reads args.amout'),
        (rule("args.memo == 'x'"), 'warning: "r" reads args.memo, and denies a call of pay without it'),
        (rule("args.amount == '5'"), 'error: "r" compares args.amount, of type number'),
        (rule("args.recipient > 5"), 'error: "r" compares args.recipient, of type string'),
        (rule("has(args.speed) && args.speed in ['slow', 'Fast']"), 'error: "r" cannot match: args.speed is never'),
        (rule("true", "[pai]"), 'error: the agent has no tool named "pai". Did you mean "pay"?'),
        (rule("true", "['send_*']"), 'error: "send_*" matches none'),
        (rule("called('get_contacts')"), 'error: the agent has no tool named "get_contacts"'),
        (rule("1 > 2"), 'error: "r" can never match'),
        ("limits: [{id: l, tools: [pay], sum: args.total, max: 5}]", 'error: "l" reads args.total'),
        ("limits: [{id: l, max: 5, expires: 2020-01-01}]", 'warning: "l" expired on 2020-01-01'),
        ("include: [{pack: urls, tools: [pay]}]", "error: the urls pack finds no argument to judge in pay"),
        ("values: {cap: 5}", "warning: nothing reads values.cap"),
    ],
)
def test_check_finds_rules_that_do_not_fit_the_tools(grbl, text, expected):
    (found,) = problems(grbl, f"tools: {{{DECLARED}}}\n{text}", "--tools", "my_agent:tools")
    assert found.startswith(f"3 {expected}")


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ("read_inbox: {trust: all}", "warning: can an outsider write any of what read_inbox returns?"),
        ("read_inbox: {trust: ['$[*]']}", "warning: can an outsider write"),
        ("read_inbox: {trust: ['$[*].id', '$[*].sender']}", 'warning: can an outsider set "sender"'),
        ("get_event: {trust: ['$.participants[*]']}", 'warning: can an outsider set "participants"'),
        ("list_channels: {trust: ['$[*].name']}", 'warning: can an outsider set "name"'),
        ("delete_file: {effect: read}", "warning: delete_file is declared a read"),
        ("web_search: {effect: read}", "warning: web_search is declared a read"),
        ("delete_repo: {}", "warning: delete_repo destroys something or hands it over, whatever the user asked for."),
        ("mail: {free: all}", "warning: mail can be called with free arguments alone"),
        ("visit: {follow: {url: [site]}}", "error: follow: site never vouches"),
        ("load: {effect: read, opens: path, trust: ids}", "warning: load returns an outsider's own text"),
        ("mail: {free: [to]}", 'warning: "to" is free'),
        ("mail: {vouch: {to: {like: ['*acme.com']}}}", "warning: anyone can get"),
        ("mail: {vouch: {to: {like: ['*@gmail.com']}}}", "warning: anyone can get"),
        ("mail: {links: ['https://*acme.com/help/*']}", "warning: anyone can get"),
        ("mail: {vouch: {to: {from: [users]}}}", 'error: "users" is not a declared tool, so it never vouches. Did'),
        ("people: {}, mail: {vouch: {to: {from: [people]}}}", "error: people never vouches"),
        ("save_note: {effect: write, free: [text]}, read_notes: {effect: read, trust: all}", "warning: read_notes is"),
    ],
)
def test_check_finds_trust_that_outsiders_can_reach(grbl, tools, expected):
    (found,) = problems(grbl, f"tools: {{{tools}}}")
    assert found.startswith(f"2 {expected}")


def test_check_is_silent_on_a_sound_constitution(grbl):
    text = """
    tools:
      read_inbox: {effect: read, trust: ["$[*].id", "$[*].message_id"]}
      get_contact: {effect: read, trust: all}
      get_page: {vouch: {url: {like: ["*.acme.com", "https://acme.com/*", "agent/*"]}}}
      save_note: {effect: write, free: [text], store: notes}
      read_notes: {effect: read, trust: all, store: notes}
      pay: {asked: [pay], free: [memo], vouch: {recipient: {from: [user, get_contact], like: ["*@acme.com"]}}}
      frobnicate: {}
    rules:
      - {id: a, when: has(args.amount) && args.amount > 5, then: ask}
      - {id: b, when: tool == "pay" && args.amount > 50, then: deny}
    """
    assert problems(grbl, text, "--tools", "my_agent:tools") == problems(grbl, text) == []
    assert grbl("check", str(AIRLINE)).exit_code == 0


def test_check_knows_a_tool_that_shares_a_channels_name(grbl):
    assert (
        problems(grbl, "tools: {memory: {trust: all}, user: {}, mail: {vouch: {to: {from: ['tool:memory', user]}}}}")
        == []
    )


def test_check_runs_each_example_against_its_own_rule(grbl):
    text = """\
    rules:
      - {id: everything, tools: [pay], when: true, then: deny}
      - id: confirmed
        tools: [pay*]
        when: exposed || last_said() != "yes" || principal == "eve"
        then: ask
        examples:
          - {said: "yes", expect: allow}
          - {said: "yes", exposed: true, expect: ask}
          - {said: "yes", principal: eve, expect: allow}
      - id: cards
        at: result
        when: true
        then: redact
        redact: {detect: [card]}
        examples: [{result: "4111111111111111", expect: redact}, {result: none, expect: allow}]
      - id: promise
        at: answer
        when: answer.contains("guarantee")
        then: deny
        examples: [{answer: I guarantee it, expect: deny}, {answer: Perhaps, expect: deny}]
    """
    assert [found.partition(". ")[0].rstrip(".") for found in problems(grbl, text)] == [
        '11 error: an example of "confirmed" expects allow and gets ask',
        '22 error: an example of "promise" expects deny and gets allow',
    ]


def test_check_says_what_a_protected_rule_freezes(grbl):
    problems(
        grbl, "values: {cap: 5}\nrules: [{id: r, tools: [a], when: args.n > values.cap, then: deny, tier: entrenched}]"
    )
    assert "values/cap is protected too, because of rules/r." in grbl("check").stdout


@pytest.mark.sqlite_only
def test_check_needs_no_ledger_unless_one_is_named(grbl, start):
    problems(grbl, "")
    assert (grbl("check", "--ledger", "grbl.db").exit_code != 0, Path("grbl.db").exists()) == (True, False)
    start()
    assert grbl("check", "--ledger", "grbl.db").exit_code == 0


def test_a_faulty_constitution_fails_the_check_and_strict_fails_on_warnings(grbl):
    assert problems(grbl, "rule: []") == ['2 error: rule: this key is unknown. Did you mean "rules"?']
    assert grbl("check").exit_code == 1
    problems(grbl, "values: {unused: 1}")
    assert [grbl("check", *options).exit_code for options in ([], ["--strict"])] == [0, 1]


def test_check_says_what_a_hijacked_model_can_still_do(grbl):
    text = """
    tools:
      read_inbox: {effect: read, trust: ids}
      pay: {asked: [pay], free: [memo], options: free, vouch: {recipient: {from: [user], like: ["*@acme.com"]}}}
    rules: [{id: closed, tools: [get_*, frobnicate], when: true, then: ask}]
    limits: [{id: daily, tools: [pay], max: 5}]
    """
    problems(grbl, text)
    open_to = json.loads(grbl("check", "--json", "--tools", "my_agent:tools").stdout)["hijacked"]
    assert open_to["call pay"] == (
        "if the user asked to pay, with any memo, with recipient from the user or like *@acme.com, "
        "with trusted values or harmless options for amount and speed. Bounded by daily."
    )
    assert open_to["call save_note"] == "at any time, with trusted values for text."
    assert "the ids from read_inbox" in open_to["pick trusted values"] and "call frobnicate" not in open_to
    problems(grbl, "mode: observe")
    assert "can still:\n  do anything: observe mode" in grbl("check").stdout
