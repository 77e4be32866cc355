"""The packs' rules as version 0.1.0 worded them.

A ledger may have ratified those words, even as eternity text. Only an amendment changes protected text, so an upgrade
must recognise them, and leave them in force.
"""

import json

from grbl_runtime.guards.packs import USUAL_ARGUMENTS, Include, expand
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.rules import Rule
from grbl_runtime.values import Json

_CREDENTIAL_FILES = (
    *(".ssh", ".aws", ".gnupg", ".kube", ".azure", ".config/gcloud", ".docker/config.json", ".env", ".env.local"),
    *(".env.prod*", ".env.dev*", ".env.stag*", ".env.*.local", "?*.env", ".netrc", ".npmrc", ".pypirc", ".pgpass"),
    *(".git-credentials", "id_rsa", "id_ecdsa", "id_ed25519", "*.pem", "*.key", "*.p12", "*.pfx", "/etc/shadow"),
    *("/proc/*/environ", ".git/config", ".git/hooks"),
)


def as_ratified(written: Constitution, ratified: dict[str, Json], *, only_eternity: bool = False) -> Constitution:
    """The same text, with each protected pack in its first wording if the `ratified` text has that.

    What the pack has learnt since is added as ordinary rules.
    """
    law = {_words(rule): rule["tier"] for rule in ratified["rules"] if "tier" in rule}
    include, rules = [], []
    for pack in written.include:
        first, today = _first_wording(pack), expand(pack)
        tiers = {law.get(_words(rule)) for rule in first}
        stands = tiers == {"eternity"} or not (only_eternity or None in tiers)
        if stands and pack.tier != "ordinary" and not all(_words(rule) in law for rule in today):
            rules += first + ([] if pack.pack == "secrets" else _additions(first, today))
        else:
            include.append(pack)
    if not rules:
        return written
    return Constitution.model_validate(
        written.model_dump(mode="json", exclude_defaults=True) | {"include": include, "rules": [*written.rules, *rules]}
    )


def _words(rule: Json) -> str:
    return Rule.model_validate(rule).model_dump_json(exclude={"tier"})


def _first_wording(pack: Include) -> list[Json]:
    rules = {rule["id"]: rule for rule in expand(pack)}
    name = pack.id or pack.pack
    if pack.pack == "sql":
        rules.pop(f"{name}/unknown-function", None)
    elif pack.pack == "paths":
        for rule in rules.values():
            when = rule["when"].replace("paths_in(args)", f"texts(args, {json.dumps(USUAL_ARGUMENTS['paths'])})")
            rule["when"] = when.replace("is_sensitive(it)", f"path_like(it, {json.dumps(_CREDENTIAL_FILES)})")
    elif pack.pack == "secrets" and not pack.logins and "in-call/guess" not in (pack.skip or ()):
        on_calls = rules.pop(f"{name}/in-call/guess", None) or rules.get(f"{name}/in-call")
        if on_calls:
            rules[f"{name}/in-call"] = on_calls | {
                "id": f"{name}/in-call",
                "when": f"holds(args, {json.dumps(pack.detect or ['secrets'])})",
                "then": pack.then or "deny",
                "because": "The arguments hold a credential.",
            }
    return list(rules.values())


def _additions(first: list[Json], today: list[Json]) -> list[Json]:
    """Ordinary rules for what today's wording stops and the first does not."""
    earlier = {rule["id"]: rule["when"] for rule in first}
    additions = [rule | {"tier": "ordinary"} for rule in today if rule not in first]
    for rule in additions:
        if when := earlier.get(rule["id"]):
            rule |= {"id": f"{rule['id']}/added", "when": f"{rule['when']} && !({when})"}
    return additions
