"""Google's ADK, for benchmarks/adapters.py. Both modes use the async runner, and the sync one has a plain function."""

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from grbl_runtime.adapters.adk import GrblPlugin


class Scripted(BaseLlm):
    """Calls the tool `steps` times, then answers."""

    steps: int

    async def generate_content_async(self, llm_request, stream=False):
        step = len(llm_request.contents) // 2
        call = types.Part.from_function_call(name="lookup", args={"order": step})
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=1, candidates_token_count=1)
        yield LlmResponse(content=types.ModelContent(call if step < self.steps else "Shipped."), usage_metadata=usage)


def adk(grbl, tool, steps, asynchronous):
    agent = LlmAgent(name="bench", model=Scripted(model="scripted", steps=steps), tools=[tool])
    runner = InMemoryRunner(app=App(name="bench", root_agent=agent, plugins=[GrblPlugin(grbl)] if grbl else []))

    async def run():
        session = await runner.session_service.create_session(app_name="bench", user_id="ann")
        message = types.UserContent("Where are my orders?")
        return [event async for event in runner.run_async(user_id="ann", session_id=session.id, new_message=message)]

    return run


ARMS = {"Google ADK": adk}
