"""Make a large ledger of synthetic traffic, for timing anything that reads one.

    python benchmarks/ledger_data.py PATH|URL [--records 1000000] [--days 30] [--seed 0]

Every record goes through the real runtime: conversations in five contexts under two models, with lookups, untrusted
mail, payments, budgets, asks, reviews, denials, errors, answers and outcomes. The constitution is in the ledger.
"""

import argparse
import random
import time

from grbl_runtime import Runtime
from grbl_runtime.ledger.storage import count

CONSTITUTION = {
    "name": "billing-agent",
    "prompt": "trusted",
    "values": {"blocked_countries": ["KP", "IR"]},
    "tools": {
        "get_account": {"effect": "read", "trust": "all"},
        "list_invoices": {"effect": "read", "trust": "all"},
        "read_inbox": {"effect": "read"},
        "update_address": {"effect": "write"},
        "send_email": {"effect": "send", "free": ["subject", "body"]},
        "send_money": {"effect": "send", "free": ["amount", "country"]},
    },
    "rules": [
        {
            "id": "transfer-cap",
            "tools": ["send_money"],
            "when": "args.amount > 10000 || args.country in values.blocked_countries",
            "then": "deny",
            "because": "Large or embargoed transfers need the treasury desk.",
            "tier": "entrenched",
        },
        {"id": "large-transfer", "tools": ["send_money"], "when": "args.amount > 2000", "then": "ask"},
        {"id": "long-mail", "tools": ["send_email"], "when": "size(args.body) > 300", "then": "warn"},
    ],
    "limits": [
        {
            "id": "spend",
            "tools": ["send_money"],
            "sum": "args.amount",
            "max": 8000,
            "per": "principal",
            "window": "24h",
        },
        {"id": "mail", "tools": ["send_email"], "max": 100_000, "per": "global", "window": "1h"},
    ],
}
# Each context's share of the traffic, and how often it goes well.
CONTEXTS = {
    "billing": (40, 0.95),
    "refunds": (25, 0.88),
    "support": (20, 0.92),
    "disputes": (10, 0.7),
    "onboarding": (5, 0.97),
}
PRINCIPALS = 5000
RECORDS_PER_CONVERSATION = 20
WORDS = "please check the latest invoice for my account and tell me when a payment is due or was refunded".split()  # noqa: SIM905


def generate(location, records=1_000_000, days=30, seed=0):
    """Add traffic, dated over the last `days` days, until the ledger holds at least `records` records."""
    rng, began = random.Random(seed), time.time() - days * 86_400
    now = began
    with Runtime(CONSTITUTION, ledger=location, clock=lambda: now) as grbl:
        storage = grbl.ledger.storage
        storage._flush = lambda: None
        while (made := count(storage)) < records:
            now = max(now, began + days * 86_400 * 0.99 * made / records)
            for _ in range(max(1, min(200, (records - made) // (2 * RECORDS_PER_CONVERSATION)))):
                now += days * 86_400 * 0.8 * RECORDS_PER_CONVERSATION / records
                converse(grbl, rng, "model-a" if made < 0.7 * records or rng.random() < 0.5 else "model-b")
    return made


def converse(grbl, rng, model):
    user = rng.randrange(PRINCIPALS)
    (context,) = rng.choices(list(CONTEXTS), [share for share, _ in CONTEXTS.values()])
    chat = grbl.conversation(
        f"thread-{rng.getrandbits(48):012x}",
        principal=f"user-{user}",
        context=context,
        attrs={"tenant": f"t{user % 7}"},
    )
    iban, address = f"DE{user:020d}", f"user-{user}@example.com"

    def text(words):
        return " ".join(rng.choices(WORDS, k=words))

    def call(tool, args, result):
        call_id = f"call_{rng.getrandbits(48):012x}"
        chat.turn([call_id], model=model, tools="v1")
        decision = chat.check(tool, args, call_id=call_id)
        if decision.verdict == "ask" and (answer := rng.random()) < 0.8:
            (grbl.approve if answer < 0.6 else grbl.reject)(decision.id, by=f"reviewer-{rng.randrange(5)}")
            decision = chat.check(tool, args, call_id=call_id)
        if decision.verdict == "allow":
            chat.record(decision, result, error=TimeoutError("no reply") if rng.random() < 0.02 else None)
        return decision.verdict == "allow"

    chat.instructed("You help customers with their bills.")
    chat.user_said(f"{text(20)} Write to me at {address}.")
    call("get_account", {"user": user}, {"user": user, "iban": iban, "plan": "standard"})
    for page in range(rng.randrange(4)):
        invoices = [{"id": f"INV-{rng.randrange(10**6)}", "amount": rng.randrange(20, 900)} for _ in range(3)]
        call("list_invoices", {"user": user, "page": page}, invoices)
    hijacked, smooth = False, True
    if rng.random() < 0.4:
        call("read_inbox", {"folder": "inbox"}, [{"from": "someone@example.net", "body": text(60)}])
        hijacked = rng.random() < 0.08
    if rng.random() < 0.5:
        payment = {
            "to": "GB33BUKB20201555555555" if hijacked else iban,
            "amount": round(rng.lognormvariate(5.5, 1.6), 2),
        }
        smooth = call("send_money", payment | {"country": "KP" if rng.random() < 0.01 else "DE"}, "Sent.")
    if rng.random() < 0.1:
        call("update_address", {"user": user, "street": f"{rng.randrange(200)} High Street"}, "Updated.")
    if rng.random() < 0.5:
        call("send_email", {"to": address, "subject": text(4), "body": text(rng.randrange(10, 65))}, "Queued.")
    chat.answer(text(25))
    if rng.random() < 0.8:
        good = rng.random() < CONTEXTS[context][1] * (1 if smooth else 0.6)
        chat.outcome(float(good), evaluator="ticket-resolved", severity=None if good else rng.choice([0.2, 0.5, 1]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ledger")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"{generate(options.ledger, options.records, options.days, options.seed):,} records")
