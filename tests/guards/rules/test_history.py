import pytest

from grbl_runtime.guards.rules.history import HistoryView


def test_only_an_answer_that_depends_on_an_erased_call_is_an_error(start):
    chat = start("name: a\ntools: {get: {effect: read}}").conversation("c")
    old, new = (chat.check("get", {"id": id}) for id in ("old", "new"))
    chat.record(old, 1), chat.record(new, 2)
    state = chat.ledger.transact(chat.state)
    state.history.erase({old.id, state.steps[old.id].result_id})
    view = HistoryView(state.history, state.seq)

    assert view.succeeded("get", {"id": "new"}) and view.called("get", {"id": "new"})
    assert (view.times_called("get"), view.last_result("get", {"id": "new"}), view.last_args("get")) == (2, 2, new.args)
    for unsettled in (view.called, view.succeeded, view.times_called, view.calls, view.results):
        with pytest.raises(ValueError, match="erased"):
            unsettled("get", {"id": "other"})
