"""Result rules on content that comes beside a call's result, or in place of one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from grbl_runtime.guards.deciding import screen
from grbl_runtime.guards.inputs import Unreadable, readable
from grbl_runtime.values import Call, Content, Json, Origin

if TYPE_CHECKING:
    from grbl_runtime.ledger import Transaction
    from grbl_runtime.runtime import Conversation


def screened_content(chat: Conversation, source: str, args: Mapping[str, Json], value: Json) -> Json:
    """Record untrusted content, and the rules that it met as a result of `source`.

    Returns `value` itself, what those rules leave of it, or why it is withheld.
    """
    try:
        call = Call(source, readable(args), chat.principal, chat.context, chat.attrs, None, chat.stream)
        plain = readable(value)
    except Unreadable as error:
        return f"Withheld: it {error}."

    def commit(txn: Transaction) -> Json:
        book = chat.runtime.policy.rulebook(txn)
        findings, shown = screen(book, chat.state(txn), call, txn.now, "result", plain)
        denials = [finding.rule for finding in findings if finding.then == "deny" and finding.enforced]
        facts = {"rules": {finding.rule: finding.then for finding in findings}} if findings else {}
        chat.append_content(txn, Content(Origin.UNTRUSTED, source, None if denials else shown), facts)
        return f"Withheld: see the rule {', '.join(denials)}." if denials else value if shown == plain else shown

    return chat.ledger.transact(commit)
