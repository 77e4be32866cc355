from itertools import count

import pytest


@pytest.fixture
def work():
    """`work(grbl, n, score)` runs n conversations of one call each, and returns the last with its decision.

    An evaluator's first use is preceded by a test that it scores as bad, unless its name is in `work.proven`.
    """
    ids = count()

    def work(grbl, n=1, score=1.0, *, model="m1", tools=None, prompt=None, acts=True, review=None, **options):
        outcome = {"evaluator": "check"}
        outcome |= {key: options.pop(key) for key in ("evaluator", "severity", "attempt_group") if key in options}
        if outcome["evaluator"] not in work.proven:
            work.proven.add(outcome["evaluator"])
            work(grbl, 1, 0, model=model, tools=tools, prompt=prompt, **options | outcome | {"traffic": "probe"})
        for _ in range(n):
            chat, decision = grbl.conversation(f"c{next(ids)}", **{"context": "billing"} | options), None
            if prompt:
                chat.instructed(prompt)
            if model:
                chat.turn(model=model, tools=tools)
            if acts:
                decision = chat.check("look", {"held": review is not None})
                if review:
                    getattr(grbl, review)(decision.id, by="bob")
                    decision = chat.check("look", {"held": True})
                if decision.verdict == "allow":
                    chat.record(decision, "ok")
            if score is not None:
                chat.outcome(score, **outcome)
        return chat, decision

    work.proven = set()
    return work
