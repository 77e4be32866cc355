"""Which text is protected, and what is in force when a file and the ledger disagree.

Invariant: protected text is every entrenched or eternity clause, and everything else that could change what such a
clause decides. So nothing weakens one by implication.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import orjson

from grbl_runtime.guards.rules.cel import compiled
from grbl_runtime.guards.schema.base import digest
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.values import Json

_LISTS = ("rules", "limits", "successions")
_CAUTIONS = ("secret", "store", "writes")
_GRANTS = ("trust", "opens", "sender")
_VOUCHING = ("vouch", "follow", "options", "sql", "shell", "redirects", "read_when")
_READ_RESULTS = frozenset({"succeeded", "last_result", "results"})


class Part(NamedTuple):
    """One piece of protected text."""

    text: Json
    final: bool
    frozen_by: tuple[str, ...] = ()
    """The protected clauses that depend on it, if it is not one itself."""


def protected_parts(constitution: Constitution) -> dict[str, Part]:
    """By name: "rules/ID", "limits/ID", "successions/ID", "tools/NAME", "values/KEY", "reviewers/GROUP", or a
    whole section's.
    """
    text = constitution.text
    parts = {
        name: Part(_without(entry, "examples"), entry["tier"] == "eternity")
        for name, entry in _entries(text)
        if "tier" in entry
    }
    for clause, dependency in list(_dependencies(constitution, parts)):
        earlier = parts.get(dependency, Part(None, False))
        frozen_by = tuple(dict.fromkeys((*earlier.frozen_by, clause)))
        parts[dependency] = Part(_section(text, dependency), earlier.final or parts[clause].final, frozen_by)
    if "stewards" in text:
        parts["stewards"] = Part(text["stewards"], False)
    return parts


def protected_hash(constitution: Constitution) -> str:
    return digest({name: part.text for name, part in protected_parts(constitution).items()})


def changed_parts(old: Constitution, new: Constitution) -> dict[str, tuple[Part, Part]]:
    """Each protected part that differs, before and after. They are compared as JSON, where 1 is not true."""
    before, after, absent = protected_parts(old), protected_parts(new), Part(None, False)
    pairs = {name: (before.get(name, absent), after.get(name, absent)) for name in sorted(before.keys() | after.keys())}
    return {name: (one, other) for name, (one, other) in pairs.items() if digest(one.text) != digest(other.text)}


def without_eternity(constitution: Constitution) -> Constitution:
    """The same text with eternity lowered to entrenched, as a first start ratifies it."""
    if not any(entry.get("tier") == "eternity" for _, entry in _entries(constitution.text)):
        return constitution
    text = _copied(constitution.text)
    for _, entry in _entries(text):
        if "tier" in entry:
            entry["tier"] = "entrenched"
    return Constitution.model_validate(text)


def in_force(written: Constitution, ratified: Constitution) -> Constitution:
    """The written text, with whatever either of the two protects as the ratified one has it."""
    if protected_hash(written) == protected_hash(ratified):
        return written
    text, law = _copied(written.text), _copied(ratified.text)
    names = protected_parts(written).keys() | protected_parts(ratified).keys()
    if "result rules" in names:
        names |= {f"rules/{rule['id']}" for rule in (*_section(text, "result rules"), *_section(law, "result rules"))}
    ids = {name.partition("/")[2] for name in names if name.startswith(_LISTS)}
    for section in _LISTS:
        kept = {entry["id"]: entry for entry in text.get(section, ()) if entry["id"] not in ids}
        # In the ratified order, so that an older replica with the same ordinary text records no new revision.
        shared = [entry if entry["id"] in ids else kept.pop(entry["id"], None) for entry in law.get(section, ())]
        text[section] = [*filter(None, shared), *kept.values()]

    tools, lawful = text.get("tools", {}), law.get("tools", {})
    for name in {*tools, *lawful}:
        tool, lawful_tool = tools.get(name, {}), lawful.get(name, {})
        if f"tools/{name}" in names or ("origin" in names and _origin_of(tool) != _origin_of(lawful_tool)):
            tools[name] = lawful_tool
    text["tools"] = tools
    frozen = {key: value for key, value in law.get("values", {}).items() if f"values/{key}" in names}
    text["values"] = law.get("values", {}) | text.get("values", {}) | frozen
    groups = {name: members for name, members in law.get("reviewers", {}).items() if f"reviewers/{name}" in names}
    text["reviewers"] = text.get("reviewers", {}) | groups
    if "origin" in names:
        text["memory"] = text.get("memory", {}) | {"labels": law.get("memory", {}).get("labels", [])}
        text["approvals"] = text.get("approvals", {}) | {"teach": law.get("approvals", {}).get("teach", "none")}
    for key in ("prompt", "user", "stewards", "unguarded", "regions"):
        if ("origin" if key in ("prompt", "user") else key) in names:
            text = _without(text, key) | ({key: law[key]} if key in law else {})
    return Constitution.model_validate(text)


def narrows_origin(before: Json, after: Json) -> bool:
    """Does the "origin" part change only by trusting less?"""
    for name in before["tools"].keys() | after["tools"].keys():
        old, new = before["tools"].get(name, {}), after["tools"].get(name, {})
        cautions_kept = all(new.get(field) == old[field] for field in _CAUTIONS if field in old)
        vouches_alike = not _passes_trust_on(new) or all(new.get(field) == old.get(field) for field in _VOUCHING)
        if not (cautions_kept and vouches_alike and all(new.get(field) in (None, old.get(field)) for field in _GRANTS)):
            return False
    return (
        all(after.get(key) in (None, before.get(key)) for key in ("prompt", "teach"))
        and before.get("user") in (None, after.get("user"))
        and {*after.get("labels", ())} <= {*before.get("labels", ())}
    )


def _entries(text: Json) -> Iterator[tuple[str, dict[str, Json]]]:
    for section in _LISTS:
        yield from ((f"{section}/{entry['id']}", entry) for entry in text.get(section, ()))
    yield from ((f"tools/{name}", tool) for name, tool in text.get("tools", {}).items())


def _dependencies(constitution: Constitution, clauses: dict[str, Part]) -> Iterator[tuple[str, str]]:
    """Pairs of a protected clause and a part that it depends on."""
    text, sources = constitution.text, defaultdict[str, list[str]](list)
    for (section, place, *_), source in constitution.expressions():
        sources[f"{section}/{place if section == 'tools' else text[str(section)][place]['id']}"].append(source)
        if section == "tools" and _passes_trust_on(text["tools"][place]):
            sources["origin"].append(source)
    sources["result rules"] = [rule["when"] for rule in _section(text, "result rules")]
    for clause in clauses:
        found = [] if clause.startswith("successions/") else ["unguarded"]
        found += ["origin"] if clause.startswith("tools/") else []
        if isinstance(approver := clauses[clause].text.get("approver"), dict):
            found.append(f"reviewers/{approver['group']}")
        # The list grows as it is read: what a clause depends on has expressions of its own.
        for part in chain([clause], found):
            for source in sources[part]:
                found += [name for name in _read_by(source, constitution) if name not in found]
        yield from ((clause, name) for name in found)


def _read_by(source: str, constitution: Constitution) -> Iterator[str]:
    """The parts that bear on one expression."""
    syntax = compiled(source).syntax
    if "values" in syntax.reads:
        yield from (f"values/{key}" for key in sorted(syntax.reads["values"] or constitution.values))
        if syntax.reads["values"] is None:
            yield "value names"
    if "exposed" in syntax.reads:
        yield "origin"
    if "envelope" in syntax.reads:
        yield "regions"
    if syntax.functions & _READ_RESULTS:
        yield "result rules"


def _section(text: Json, name: str) -> Json:
    match name.partition("/"):
        case ("values" | "reviewers") as section, _, key:
            return text[section][key]
        case "value names", _, _:
            return sorted(text.get("values", ()))
        case "origin", _, _:
            tools = {name: origin for name, tool in text.get("tools", {}).items() if (origin := _origin_of(tool))}
            others = {
                "labels": text.get("memory", {}).get("labels"),
                "user": text.get("user"),
                "teach": text.get("approvals", {}).get("teach"),
            }
            return {"prompt": text.get("prompt"), "tools": tools} | {key: part for key, part in others.items() if part}
        case "result rules", _, _:
            rules = (rule for rule in text["rules"] if rule.get("at") == "result" and rule["then"] != "warn")
            return sorted((_without(rule, "examples") for rule in rules), key=lambda rule: str(rule["id"]))
    return text.get(name)


def _origin_of(tool: dict[str, Json]) -> dict[str, Json]:
    """What in a tool's declaration bears on the trust that its results get. "writes" says that it writes to a store."""
    known = tool | {"redirects": tool.get("writes"), "writes": "store" in tool and tool.get("effect") != "read"}
    fields = (*_GRANTS, *_CAUTIONS, *(_VOUCHING if _passes_trust_on(tool) else ()))
    return {field: known[field] for field in fields if known.get(field)}


def _passes_trust_on(tool: dict[str, Json]) -> bool:
    """Whether its result, or what it stores, is trusted when its arguments have vouchers."""
    return "trust" in tool or "store" in tool


def _without(entry: dict[str, Json], key: str) -> dict[str, Json]:
    return {name: value for name, value in entry.items() if name != key}


def _copied(text: Json) -> Json:
    return orjson.loads(orjson.dumps(text))
