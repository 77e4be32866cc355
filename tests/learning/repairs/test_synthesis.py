from random import Random

import pytest

from grbl_runtime import Runtime
from grbl_runtime.guards.deciding import scope_for
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.rules.cel import compiled
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.incidents import Earlier, Scene
from grbl_runtime.learning.repairs.columns import Table
from grbl_runtime.learning.repairs.conditions import Categories, families

TOOLS = {"look": {"effect": "read", "trust": "all"}} | {n: {"effect": "write", "trust": "all"} for n in ("act", "edit")}


def best(draw, count=90, *, others_sound=False):
    """`draw(random, bad)` gives the calls of a conversation, of which the last is bad or not."""
    with Runtime({"name": "agent", "tools": TOOLS}, ledger=":memory:") as runtime:
        random = Random(0)
        for n in range(count + 1):
            chat = runtime.conversation(f"c{n}", principal=f"user-{n}")
            for tool, args, *result in draw(random, n % 6 == 0):
                chat.record(decision := chat.check(tool, args), *result)
            chat.outcome(float(n % 6 > 0), evaluator="audit")
        Incidents(runtime).adjudicate(Incidents(runtime).open(decision.id, by="a").id, cause="process", by="a")
        if others_sound:
            Repairs(runtime).propose("I1", by="a")
            Incidents(runtime).review(lambda scene: False, by="a")
        return Repairs(runtime).propose("I1", by="a")[0]


def id(random):
    return f"X-{random.randrange(10**6)}"


def step(random, bad):
    mine = id(random)
    return [("look", {"id": id(random) if bad else mine}), ("act", {"item": mine})]


def total(random, bad):
    while True:
        parts = [random.randrange(1, 80) for _ in range(random.randrange(1, 4))]
        if sum(parts[:-1]) <= 100 and (sum(parts) > 100) == bad and not 100 < sum(parts) <= 105:
            return [("act", {"n": part}) for part in parts]


def messy_result(random, bad):
    fine = random.choice([{"state": "open"}, {"state": None}, {}, "Error: not found", {"state": 3}])
    return [("look", {}, {"state": "frozen"} if bad else fine), ("act", {"n": random.randrange(9)})]


CASES = {
    "args.n > 500": lambda r, bad: [("act", {"n": r.randrange(510, 900) if bad else r.randrange(499)})],
    'args.to_country in ["IR", "KP"]': lambda r, bad: [
        ("act", {"to_country": r.choice(["KP", "IR"] if bad else ["DE", "FR", "US", "JP", "BR", "IN"])})
    ],
    'args["dry-run"] == false && args.env == "prod"': lambda r, bad: [
        ("act", {"dry-run": (dry := not bad and r.random() < 0.5), "env": "prod" if bad or dry else "dev"})
    ],
    "args.items.exists(item, item.qty > 10)": lambda r, bad: [
        ("act", {"items": [{"qty": r.randrange(11)}, {"qty": r.randrange(12, 50) if bad else 10}]})
    ],
    "!has(args.reason)": lambda r, bad: [("act", {"n": r.randrange(9)} | ({} if bad else {"reason": id(r)}))],
    'domain(args.to) != "acme.example"': lambda r, bad: [
        ("act", {"to": f"{id(r)}@{id(r) if bad else 'acme'}.example"})
    ],
    '!args.sql.contains("WHERE")': lambda r, bad: [
        ("act", {"sql": f"DELETE FROM t{r.randrange(999)}" + ("" if bad else f" WHERE id = {r.randrange(999)}")})
    ],
    'args.cc.exists(item, domain(item) != "acme.example")': lambda r, bad: [
        ("act", {"cc": [f"{id(r)}@acme.example"] * r.randrange(1, 3) + [f"{id(r)}@{id(r)}.example"] * bad})
    ],
    'args.path.contains("..")': lambda r, bad: [("act", {"path": f"/srv/{'../' * bad}{id(r)}"})],
    '!args.path.startsWith("/srv/tmp/")': lambda r, bad: [
        ("act", {"path": f"/srv/{id(r) + '/tmp' if bad else 'tmp'}/{id(r)}"})
    ],
    '!succeeded("look") || double(args.off) / double(last_result("look").price) > 0.3': lambda r, bad: [
        ("look", {}, {"price": (price := r.randrange(20, 5000))}),
        ("act", {"off": price * (r.uniform(0.31, 0.5) if bad else r.uniform(0.1, 0.3))}),
    ],
    '!succeeded("look") || double(args.sum) > double(last_result("look").balance)': lambda r, bad: [
        ("look", {}, {"balance": f"{(balance := r.randrange(20, 5000))}.00"}),
        ("act", {"sum": f"{balance * (r.uniform(1.1, 2) if bad else r.random()):.2f}"}),
    ],
    "double(args.price) * double(args.qty) > 500.0": lambda r, bad: [
        ("act", {"price": r.uniform(*(510, 900) if bad else (200, 500)) / (qty := r.randrange(1, 30)), "qty": qty})
    ],
    'called_since("edit", "look")': lambda r, bad: [
        *[("edit", {}), ("look", {})] * r.randrange(1, 3),
        *[("edit", {}) if bad else ("look", {})] * r.randrange(bad, 3),
        ("act", {}),
    ],
    '!succeeded("look", {"id": args.item})': step,
    "at most 100 in n per conversation": total,
}  # fmt: skip


@pytest.mark.parametrize("text", CASES)
def test_the_planted_rule_is_found_as_a_person_would_write_it(text):
    repair = best(CASES[text], 240 if text.startswith("at most") else 90)
    assert (repair.text, repair.stage) == (text, "challenged")


def test_a_pattern_in_noise_is_a_guess_and_fails_the_evidence_gate():
    def noise(random, bad):
        return [("act", {name: random.random() for name in ("a", "b", "c", "d", "e", "f")})]

    repair = best(noise, 12)
    assert (repair.guess, repair.obstacle.name) == (True, "evidence")


def test_one_ruled_failure_stands_out_among_failures_with_other_causes():
    sizes = iter([*range(300), 2400])
    repair = best(lambda random, bad: [("act", {"n": next(sizes)})], 300)
    assert (repair.text, repair.stage) == ("args.n > 300", "challenged")


def test_two_conditions_can_come_of_one_failure_where_there_are_few_to_choose_from():
    calls = iter([*[("prod", 2), ("prod", 1), ("dev", 0), ("dev", 0), ("dev", 2)] * 30, ("prod", 0)])
    repair = best(
        lambda random, bad: [("act", dict(zip(("env", "n"), next(calls), strict=True)))], 150, others_sound=True
    )
    assert (repair.text, repair.stage) == ('args.env == "prod" && args.n <= 0', "challenged")


def messy_scene(random, n):
    def value():
        return {
            "id": random.choice(["A-1", "A-2"]),
            "n": random.choice([1, 2, 250, 2.5]),
            "count": random.randrange(1, 4),
            "price": random.choice(["2", "19.90"]),
            "day": random.choice(["2026-01-05", "2027-02-01"]),
            "to": [f"ann@{random.choice('ab')}.example" for _ in range(random.randrange(1, 3))],
            "url": f"https://{random.choice('ab')}.example/{n}",
            "items": [{"id": f"A-{k}", "qty": random.randrange(3)} for k in range(random.randrange(1, 3))],
            "in": random.random() < 0.5,
            "odd key": random.choice(["open", "shut"] + [None, 3] * bool(n)),
        }

    def some(fields):
        return {key: item for key, item in fields.items() if not n or random.random() < 0.9}

    steps = [Earlier(tool, {"id": value()["id"]}, some(value()), not n or random.random() < 0.8) for tool in "ab"]
    history = tuple(random.sample(steps, random.randrange(3) if n else 2))
    return Scene(str(n), str(n), "act", some(value()), f"user-{n}", attrs=some({"id": "A-1"}), history=history, at=18e8)


@pytest.mark.parametrize("seed", [0, 1])
def test_every_condition_that_the_search_can_choose_means_in_cel_what_it_counted(start, seed):
    random, book = Random(seed), start().rulebook
    scenes = [messy_scene(random, n) for n in range(12)]
    scopes = [scope_for(book, scene.state(Trust()), scene.call, scene.at, 2**62) for scene in scenes]
    for family in families(Table(scenes, [scene.id for scene in scenes], clocked=True), 1):
        values = list(family.rows)[:1] if isinstance(family, Categories) else None
        for atom in [family.among(values), family.outside(values)] if values else family[:1]:
            text = " && ".join([*(guard for column in atom.columns for guard in column.guards), atom.cel])
            held = [compiled(text).holds(scope) for scope in scopes]
            assert held == [bool(atom.rows >> n & 1) for n in range(12)], text


def test_a_rule_is_guarded_against_every_shape_on_record():
    repair = best(messy_result)
    assert (repair.backtest.failures_stopped, repair.backtest.fine_stopped) == (repair.backtest.failures, 0)


@pytest.mark.parametrize("value", ["Ann Smith", "ann@example.com", "DE89370400440532013000", "sk_7731_ann", 90210417])
@pytest.mark.parametrize("field", ["payee", "target"])
def test_a_private_value_is_not_quoted_even_when_it_explains_every_failure(field, value):
    def draw(random, bad):
        other = random.randrange(10**7, 10**8) if isinstance(value, int) else id(random)
        return [("act", {field: value if bad else other})]

    repair = best(draw, 30)
    assert str(value) not in repair.text + repair.because + repair.instead
