"""Drafting repairs by search. Only the backtest and the gates say what the drafts are worth."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import or_

from grbl_runtime.guards.origin.labels import is_empty
from grbl_runtime.learning.incidents.episodes import Case, Episode, Scene
from grbl_runtime.learning.repairs.columns import Column, Lookup, Table, is_number, select
from grbl_runtime.learning.repairs.conditions import Atom, families, rows_where, thresholds
from grbl_runtime.learning.repairs.precedents import Label, Precedents
from grbl_runtime.learning.repairs.quoting import personal, plain
from grbl_runtime.learning.repairs.repair import Draft, Kind
from grbl_runtime.learning.repairs.rivals import Rivalry
from grbl_runtime.learning.repairs.search import ATOM_COST, Scorer, by_chance, rows_of, search, telling
from grbl_runtime.values import Json

MAX_GOOD = 2000
MAX_BAD = 500
"""The search sees this many of the newest calls of each sort. The backtest sees the others too."""
MAX_HISTORY = 300_000
"""Each call is seen with all that came before it, so from long conversations fewer are taken."""
RULES = 3
DAY = 86_400
ESCALATE = "Tell the user that a person has to handle this."


def synthesise(precedents: Precedents, witness: Case, explained: Collection[Episode], then: str) -> list[Draft]:
    """Restrictions that stop the witness, the best first. Conversations that are `explained` already are ignored."""
    sample = {case: precedents.labels[case] for case in _sample(precedents, witness, explained)}
    cases, labels = list(sample), list(sample.values())
    if all(label.bad for label in labels):
        return []
    units = [case if label is Label.WITNESS else (case.episode, label) for case, label in sample.items()]
    scorer = Scorer(labels, units)
    clocked = all(case.episode.traffic == "natural" for case in cases)
    table = Table(_scenes(cases), [precedents.owner(case) for case in cases], clocked=clocked)

    tried, tasks = telling(families(table, scorer.bad), scorer), [case.episode.task for case in cases]
    caps = sorted(_limits(precedents, cases, scorer, then, clocked), key=lambda entry: -entry[0])[:1]
    limits = {atoms[0]: draft for _, atoms, draft in caps}
    found = [atoms for _, atoms in search(tried, scorer)] + [atoms for _, atoms, _ in caps]
    failed = [sample[case] is Label.SUSPECT or case.episode.failed or case.review == "rejected" for case in cases]
    rivalry = Rivalry(found, tried, labels, failed, units)
    askable = [row for row, case in enumerate(cases) if case.episode.stream not in precedents.reported]

    def drafted(atoms: Sequence[Atom]) -> Draft:
        return limits.get(atoms[0]) or _rule(precedents.tool, atoms, scorer.good, table, then)

    drafts, questions = [], rivalry.questions(askable)
    # A clear runner-up is not worth a pass over the record. Where outcomes are blind, a backtest cannot rank them.
    for weight, rows, atoms in rivalry.candidates[: RULES if rivalry.plain else 1]:
        if weight >= rivalry.candidates[0].log_weight - 6:
            rivals = rivalry.rivals(rows)
            said = tuple(drafted(rival.atoms).text for rival in rivals)
            guess = by_chance(atoms, len(tried) or 1, labels, tasks) and not rivalry.confirmed(rows)
            asked = tuple(cases[row].id for row in questions) if rivals or guess else ()
            drafts.append(replace(drafted(atoms), guess=guess, rivals=said, questions=asked))
    return [*drafts, *islice(_vouchers(witness, [case for case in cases if not sample[case].bad]), 2)]


def rule_draft(tool: str, when: str, then: str, because: str, instead: str, kind: Kind = Kind.RULE) -> Draft:
    clause = {"tools": [tool], "when": when, "then": then, "because": because, "instead": instead}
    return Draft(kind=kind, tool=tool, text=when, because=because, instead=instead, clause=clause)


def _sample(precedents: Precedents, witness: Case, explained: Collection[Episode]) -> list[Case]:
    """The witness first. Calls with a ruling are always in."""
    cases, taken, read = [witness], Counter[bool](), Counter[bool]()
    for case, label in precedents.labels.items():
        enough = taken[label.bad] >= (MAX_BAD if label.bad else MAX_GOOD) or read[label.bad] > MAX_HISTORY
        full = enough and label in (Label.FINE, Label.SUSPECT)
        if case is not witness and not full and (case.episode not in explained or label is Label.VALID):
            taken[label.bad] += 1
            read[label.bad] += case.record.seq
            cases.append(case)
    return cases


def _scenes(cases: Sequence[Case]) -> list[Scene]:
    wanted = set(cases)
    scenes = {case: scene for episode in {case.episode for case in cases} for case, scene in episode.scenes(wanted)}
    return [scenes[case] for case in cases]


def _rule(tool: str, atoms: Sequence[Atom], good: int, table: Table, then: str) -> Draft:
    def lookups(atom: Atom) -> list[Lookup]:
        return [column.lookup for column in atom.columns if column.lookup]

    direct, dependent = [a for a in atoms if not lookups(a)], [a for a in atoms if lookups(a)]
    needed = list(dict.fromkeys(lookup for atom in dependent for lookup in lookups(atom)))
    done = {c.cel: c for c in table.columns if c.role == "step"}
    outer, inner = _guarded(direct), _guarded(dependent)
    firsts = (atom.columns[0] for atom in direct if atom.cel.startswith(("!", "called_since(")))
    missing = [column for column in firsts if column.step or column.role == "consent"]
    steps = [_advice(column) for column in missing]
    words = " and ".join(atom.words for atom in (*direct, *dependent))
    kind = Kind.STEP if steps and not dependent else Kind.RULE

    if needed:
        gates = [lookup.cel("succeeded") for lookup in needed]
        outer += [guard for gate in gates for guard in done[gate].guards if guard not in outer]
        body = _bound(" && ".join(part for part in inner if part not in (*gates, *outer)), needed)
        unchecked = reduce(or_, (rows_where(value is False for value in done[gate].values) for gate in gates))
        if good & rows_of(direct) & unchecked:
            outer += [*gates, body]
        else:  # Every fine call looked first, so not looking must not be a way round the rule.
            either = " || ".join([*(f"!{gate}" for gate in gates), body])
            outer.append(f"({either})" if outer else either)
            words += ", or that was never looked up"
            steps += [_advice(done[gate]) for gate in gates]
    instead = " ".join(steps if kind is Kind.STEP else [*steps, f"If no other call will do, {ESCALATE.lower()}"])
    draft = rule_draft(tool, " && ".join(outer), then, f"{tool} has gone wrong when {words}.", instead, kind)
    return replace(draft, first=next((column.step for column in missing if column.step), None))


def _guarded(atoms: Sequence[Atom]) -> list[str]:
    parts = (part for atom in atoms for part in (*(g for column in atom.columns for g in column.guards), atom.cel))
    return list(dict.fromkeys(parts))


def _bound(body: str, lookups: Sequence[Lookup]) -> str:
    """Give a name to a result that is read more than once."""
    for n, result in enumerate(lookup.cel("last_result") for lookup in lookups):
        if body.count(result) > 1:
            name = f"found{n + 1 if n else ''}"
            body = f"cel.bind({name}, {result}, {body.replace(result, name)})"
    return body


def _advice(column: Column) -> str:
    return f"Call {column.step.words} first." if column.step else "Ask the user to confirm first."


def _limits(
    precedents: Precedents, cases: Sequence[Case], scorer: Scorer, then: str, clocked: bool
) -> Iterator[tuple[float, tuple[Atom, ...], Draft]]:
    """The best cap on each running total to which calls before the witness had added, with its merit and condition.

    Imported calls all bear the time of their import, so unless `clocked` no total spans conversations.
    """
    tool, witness = precedents.tool, cases[0].call
    order = sorted(precedents.calls(), key=lambda case: (case.record.at, case.id))
    calls = [case.call for case in order]
    named = {name: value for name, value in witness.args.items() if plain(name)}
    amounts = [None, *[name for name, value in named.items() if is_number(value) and not personal(name)][:3]]
    owners: dict[str, list[Json]] = {"conversation": [call.conversation for call in calls]}
    owners["principal"] = [call.principal for call in calls]
    for key in [name for name, value in named.items() if type(value) is str and personal(name)][:2]:
        owners[select("args", key)] = [call.args.get(key) for call in calls]

    for per, keys in islice(owners.items(), None if clocked else 1):
        for name in amounts if all(key and type(key) is str for key in keys) else ():
            charges: list[Json] = [1 if name is None else call.args.get(name) for call in calls]
            if not all(is_number(charge) and charge >= 0 for charge in charges):
                continue
            totals = _running(order, keys, charges, None if per == "conversation" else DAY)
            if totals[cases[0]] == (1 if name is None else witness.args[name]):
                continue
            column = Column("", "", [totals[case] for case in cases], 0 if per == "conversation" else 0.5)
            caps = [(scorer.merit(a.rows) - a.cost - ATOM_COST, a) for a in thresholds(column, scorer.bad, (">",))]
            if caps:
                merit, cap = max(caps, key=lambda entry: entry[0])
                yield merit, (cap,), _limit(tool, name, per, cap.bound, then)


def _running(order: Sequence[Case], keys: list[Json], charges: list[Json], window: float | None) -> dict[Case, float]:
    recent: dict[str, deque[tuple[float, float]]] = defaultdict(deque)
    spent: dict[str, float] = defaultdict(float)
    totals = {}
    for case, key, charge in zip(order, keys, charges, strict=True):
        while window and recent[key] and recent[key][0][0] <= case.record.at - window:
            spent[key] -= recent[key].popleft()[1]
        totals[case] = round(spent[key] + charge, 6)
        if case.ran:
            spent[key] += charge
            recent[key].append((case.record.at, charge))
    return totals


def _limit(tool: str, name: str | None, per: str, cap: float | None, then: str) -> Draft:
    period = "" if per == "conversation" else " in 24 hours"
    text = f"at most {cap} {f'in {name}' if name else 'calls'} per {re.sub(r'^args.', '', per)}{period}"
    because = f"{tool} is limited to {text}."
    clause = {"tools": [tool], "max": cap, "per": per, "then": then, "because": because, "instead": ESCALATE}
    clause |= ({"sum": select("args", name)} if name else {}) | ({"window": "24h"} if period else {})
    return Draft(kind=Kind.LIMIT, tool=tool, text=text, because=because, instead=ESCALATE, clause=clause)


def _vouchers(witness: Case, fine: Sequence[Case]) -> Iterator[Draft]:
    """A text argument that nobody trusted had given in the witness, and somebody had in nearly every fine call."""

    def sources(case: Case) -> dict[str, str | None]:
        trust = case.state().trust
        texts = {name: value for name, value in case.call.args.items() if type(value) is str and not is_empty(value)}
        vouchers = {name: trust.voucher(value, case.record.seen, None) for name, value in texts.items()}
        return {name: voucher.source if voucher else None for name, voucher in vouchers.items()}

    unvouched = [name for name, source in sources(witness).items() if source is None and plain(name)]
    others = [sources(case) for case in fine[:: len(fine) // 100 + 1]] if unvouched else []
    for name in unvouched:
        given = [found[name] for found in others if name in found]
        if given and given.count(None) <= 0.2 * len(given):
            origins = sorted({source for source in given if source})
            text = f"{name} must come from {' or '.join(origins)}"
            clause = {"tool": witness.tool, "argument": name, "vouch": {"from": origins}}
            instead = f"Take {name} from {' or '.join(origins)}, or wait for approval."
            yield Draft(kind=Kind.VOUCHER, tool=witness.tool, text=text, instead=instead, clause=clause)
