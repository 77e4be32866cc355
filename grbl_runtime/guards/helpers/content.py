"""Look inside arguments and results, whatever their shape."""

import orjson

from grbl_runtime.guards import detectors
from grbl_runtime.guards.secrets.masking import masked_kinds
from grbl_runtime.guards.secrets.structures import hide


def texts(arguments: dict[str, object], names: list[str]) -> list[str]:
    """The values of the named arguments, each a string or a list of strings. At least one must be given."""
    given = {name: arguments[name] for name in names if arguments.get(name) is not None}
    if not given:
        raise ValueError(f"the call has no argument named {' or '.join(names)}")
    found: list[str] = []
    for name, value in given.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, str):
                raise ValueError(f"{name} must be text or a list of texts")
            found.append(item)
    return found


def holds(value: object, kinds: list[str]) -> bool:
    """Whether any key, text or number within `value` holds a credential or personal data of these kinds."""
    wanted = detectors.members(kinds)
    serialised = orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS)
    # The ledger keeps a mask in a credential's place, and a replay must still see that one was there.
    if b"[masked:" in serialised and wanted & masked_kinds(serialised.decode()):
        return True
    if wanted <= detectors.CREDENTIALS and not detectors.may_hold_secret(serialised):
        return False
    plain = orjson.loads(serialised)
    return bool(plain != hide(plain, kinds, lambda kind, text: ""))
