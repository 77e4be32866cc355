"""A whole agent on the run object, as someone would write it around a provider's SDK."""

from pydantic import ValidationError

from grbl_runtime import Message, Pause, Proceed, Refuse, Shadow, ToolSpec


def agent(run, messages, ask, tools, calls=(), answers=None):
    """Returns the answer, and the calls that wait with their questions. To resume, pass those and people's answers.

    `ask(model, prompt, messages)` gives a Reply. Each of `tools` has a `function`, a `schema` and `validate`.
    """
    specs = [ToolSpec(name, schema=tool.schema) for name, tool in tools.items()]

    def ask_shadow(request):
        results = [Message.result(*result) for _, step in request.steps for result in step.items()]
        return ask(request.model, request.prompt, [*request.history, *results])

    while True:
        outcomes = [(call, use(run, call, tools.get(call.name), answers and answers.get(call.id))) for call in calls]
        messages += [Message.result(call.id, text) for call, text in outcomes if isinstance(text, str)]
        if paused := [(call, pause.question) for call, pause in outcomes if isinstance(pause, Pause)]:
            return None, paused
        with run.model_call(messages, None, specs, shadow=Shadow(ask_shadow, messages)) as request:
            reply = ask(request.model, request.prompt, messages)
            text = request.finish(reply).text
        calls, answers = reply.calls, None
        messages.append(Message.reply(text, [call.id for call in calls]))
        if not calls:
            return text, []


def use(run, proposed, tool, answers):
    """What to tell the model about one call, or a Pause."""
    with run.tool_call(proposed.name, proposed.id) as call:
        if tool is None:
            return call.refuse("There is no such tool.").text
        try:
            start = call.start(proposed.args, tool.schema, resume=answers, validate=tool.validate)
        except ValidationError:
            return call.refuse("Invalid arguments.").text
        match start:
            case Proceed(args):
                return call.finish(tool.function(**args)).text
            case Refuse(text):
                return text
        return start
