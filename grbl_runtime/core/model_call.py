"""One request to a model: what it is about to read, which model answers, and what it replies."""

from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Self

from grbl_runtime.core.messages import Message, Reply, ToolSpec
from grbl_runtime.core.reading import Reading
from grbl_runtime.core.routing import Route, Routing, Variant
from grbl_runtime.core.screening import Shown, record_answer
from grbl_runtime.core.shadowing import Shadow, ShadowDriver
from grbl_runtime.core.steps import Steps, arun_steps, run_steps, step
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.values import Json


class ModelCall:
    """Get it from `Run.model_call`, and use it with `with` or `async with`.

    Inside the block, send `prompt` and `settings` to `model`, and give the reply to `finish`. An exception that leaves
    the block before that counts, in a succession, as a failure of the model.
    """

    model: str | None = None
    """The key in `models=` of the model that must answer, or None for the agent's own."""
    variant: Variant
    """What to change about the request. Its `extra_prompt` ends with the lessons that are in scope."""
    must_buffer: bool
    """There is an answer rule, so no text may be streamed before `finish` has screened it."""
    checks_answers: bool
    """A sub-agent answers to a model and not to the user, so its text is screened only under an answer rule."""

    def __init__(
        self,
        reading: Reading,
        before: Steps[None],
        router: Routing | None,
        messages: Sequence[Message],
        prompt: str,
        tools: Sequence[ToolSpec],
        shadow: Shadow | None,
    ) -> None:
        self._reading, self._chat, self._before, self._router = reading, reading.chat, before, router
        self._messages, self._own_prompt, self._tools, self._shadow = messages, prompt.strip(), tools, shadow
        self._route: Route | None = None
        self._counts = True
        self._hosted_seen = False

    @property
    def prompt(self) -> str:
        """The whole system prompt to send: the agent's own or a successor's, and any lessons."""
        return self.variant.system_prompt(self._own_prompt)

    @property
    def settings(self) -> Mapping[str, Json]:
        """A successor's settings, such as a temperature. They outrank the agent's own."""
        return self.variant.settings

    def finish(self, reply: Reply, *, screened: Iterable[Message] | None = None) -> Shown:
        """Record the reply. Returns its text as the user may see it, and as the history must keep it.

        An adapter that has put the reply through `screen` by itself gives, as `screened`, the messages that it will
        add to the history.
        """
        return run_steps(self.finishing(reply, screened))

    async def afinish(self, reply: Reply, *, screened: Iterable[Message] | None = None) -> Shown:
        return await arun_steps(self.finishing(reply, screened))

    # For adapters whose framework does more than send the request and pass the text on

    def finishing(self, reply: Reply, screened: Iterable[Message] | None = None) -> Steps[Shown]:
        """What `finish` does."""
        yield from self.saw_hosted(reply.hosted)
        shown, ids = Shown(reply.text), [call.id for call in reply.calls]
        if screened is None:
            shown = yield from self.screen_reply(reply)
            screened = [Message.reply(shown.text, ids)]
        manifest = " ".join([tool.version for tool in self._tools]) or None
        yield from self._reading.replied(screened, ids, reply.model, manifest)
        if self._route is not None and self._counts:
            self._counts = False  # A hook may change the reply, which is then recorded again.
            self._route.answered(reply._replace(text=shown.text).step)
        return shown

    def is_answer(self, *, calls: bool) -> bool:
        """Whether the text of a reply with or without calls must go through `screen`."""
        return self.checks_answers and (self.must_buffer or not calls)

    def screen_reply(self, reply: Reply) -> Steps[Shown]:
        """`screen` the reply's text, if it is an answer."""
        if reply.text and self.is_answer(calls=bool(reply.calls)):
            return (yield from self.screen(reply.text, reply.hosted))
        return Shown(reply.text)

    def screen(self, answer: object, hosted: Sequence[Json] = ()) -> Steps[Shown]:
        """Record a text or a structured answer, after the `hosted` parts of its reply."""
        yield from self.saw_hosted(hosted)
        return (yield from step(record_answer, self._chat, answer))[0]

    def saw_hosted(self, parts: Sequence[Json]) -> Steps[None]:
        """Record a reply's hosted parts. Not every provider shows them, so having offered such a tool counts too."""
        if not self._hosted_seen and (parts or any(tool.hosted for tool in self._tools)):
            yield from self._reading.hosted(parts)
            self._hosted_seen = True

    def sent(self, messages: Iterable[Message], prompt: str = "") -> Steps[None]:
        """Record what the model was really sent, if other hooks had their turn after this call began."""
        return self._reading.read(messages, prompt.replace(self._lessons, "").strip())

    def offer(self, tools: Sequence[ToolSpec]) -> None:
        """Say which tools are really on offer. Raises UsageError for a hosted one that `unguarded:` does not name."""
        self._tools = tools
        if hosted := [tool.name for tool in tools if tool.hosted]:
            refuse_unguarded(self._reading.rulebook.constitution, hosted, "the model's provider runs it")

    def fell_back(self) -> None:
        """Say that a cache or another model answers, so the reply is no evidence about `model`."""
        self._counts, self._chat.office = False, {}

    def __enter__(self) -> Self:
        run_steps(self._prepare())
        if self._route is not None:
            self._route.__enter__()
            run_steps(self._routed(self._route))
        return self

    async def __aenter__(self) -> Self:
        await arun_steps(self._prepare())
        if self._route is not None:
            await self._route.__aenter__()
            await arun_steps(self._routed(self._route))
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        if self._route is not None:
            self._route.__exit__(kind, error, at)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None
    ) -> None:
        if self._route is not None:
            await self._route.__aexit__(kind, error, at)

    def _prepare(self) -> Steps[None]:
        reading = self._reading
        yield from self._before
        yield from reading.request(self._messages, self._own_prompt, [tool.name for tool in self._tools])
        self.offer(self._tools)
        self.must_buffer = bool(reading.rulebook.at_answer)
        self.checks_answers = self.must_buffer or not reading.outer
        self._lessons, self._chat.office = reading.lessons, {}
        self.variant = self._briefed(Variant(""))
        if self._router:
            results = _latest_results(self._messages)
            new_turn = reading.requests == 1 and not results
            self._route = self._router.serve(self._chat, new_turn=new_turn, results=results, shadow=self._driver)

    def _routed(self, route: Route) -> Steps[None]:
        if route.model is not None:
            variant = route.variant(route.model)
            self.model, self.variant = variant.model, self._briefed(variant)
            yield from self._reading.read((), variant.system_prompt(self._own_prompt))

    def _briefed(self, variant: Variant) -> Variant:
        """Lessons must not vouch, so they are sent with the prompt but are no part of the prompt on the record."""
        if not self._lessons:
            return variant
        return variant._replace(extra_prompt="\n\n".join(filter(None, [variant.extra_prompt, self._lessons])))

    def _driver(self) -> ShadowDriver:
        route, plan = self._route, self._reading.rulebook.plan
        if self._shadow is None or route is None:
            raise UsageError("`model_call` was given no `shadow=`, so the other model cannot be asked.")
        tools = [tool for tool in self._tools if not tool.hosted or plan(tool.name).tool.effect == "read"]
        return ShadowDriver(
            self._shadow, self._messages, self._own_prompt, tools, lambda name: self._briefed(route.variant(name))
        )


def refuse_unguarded(constitution: Constitution, names: Iterable[str], why: str) -> None:
    """Raise UsageError for tools out of the guard's reach, unless `unguarded:` accepts them.

    `why` completes the sentence "It cannot be guarded, because ...".
    """
    if refused := sorted(set(names).difference(constitution.unguarded)):
        listed = ", ".join(refused)
        raise UsageError(
            f"{listed} cannot be guarded, because {why}. To accept that, add `unguarded: [{listed}]` to the "
            "constitution: no rule will apply there, and what comes back is untrusted."
        )


def _latest_results(messages: Sequence[Message]) -> dict[str, str]:
    """The tool results since the model's last reply, by call id."""
    results = {}
    for message in reversed(messages):
        if message.role == "assistant":
            break
        if message.call_id is not None:
            results[message.call_id] = message.text
    return results
