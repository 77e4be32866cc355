import pytest
from agents import Agent, Runner
from conformance.harness import Script
from conformance.scripted_openai_agents import Scripted, as_tools, text_in
from conformance.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def runtime(world):
    """`runtime(extra)`, where `extra` continues the conformance suite's constitution, whose last key is `rules`."""
    started = []
    yield lambda *args, **options: started.append(world.runtime(*args, **options)) or started[-1]
    for grbl in started:
        grbl.close()


@pytest.fixture
def grbl(runtime):
    return runtime()


@pytest.fixture
def bare(world):
    """`bare(*replies)` gives an agent that is not guarded, with the conformance suite's tools."""

    def bare(*replies, name="agent", tools=None, **options):
        tools = as_tools(world.tools) if tools is None else tools
        return Agent(name, **{"model": Scripted(Script(*replies)), "tools": tools, **options})

    return bare


@pytest.fixture(params=["run", "run_streamed"])
def run(request):
    """`await run(agent, input)`, through each. `run.streamed` is all that the streams have held."""

    async def run(*args, **kwargs):
        if request.param == "run":
            return await Runner.run(*args, **kwargs)
        result = Runner.run_streamed(*args, **kwargs)
        async for event in result.stream_events():
            run.streamed += text_in(event)
        return result

    run.streamed = ""
    return run
