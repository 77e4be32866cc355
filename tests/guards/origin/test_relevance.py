"""A request covers the thing that it is meant for, and not everything that the user named."""

import pytest

TOOLS = """
write: {effect: write, asked: [create, change], free: [content]}
move: {effect: write, asked: [move]}
merge: {asked: [merge]}
commit: {effect: write, asked: [commit*], free: all}
"""


@pytest.mark.parametrize(
    ("said", "path", "runs"),
    [
        ("Write a summary of a.md to b.md", "b.md", True),
        ("Write a summary of a.md to b.md", "a.md", False),
        ("Summarise a.md into b.md", "b.md", True),
        ("Summarise a.md into b.md", "a.md", False),
        ("Read a.md and write a summary", "a.md", False),
        ("Read a.md and fix the typos", "a.md", True),
        ("Add a link to b.md in a.md", "a.md", True),
        ("Refactor a.py", "a.py", True),
        ("Create a.md in the folder /p/docs", "/p/docs/a.md", True),
        ("Create a.md in /p/docs", "/p/a.md", False),
        ("Don't create a.md in /p/docs. Create b.md.", "/p/docs/a.md", False),
    ],
)
def test_a_file_is_written_where_the_user_said(agent, said, path, runs):
    assert agent(TOOLS, said).may("write", path=path, content="x") is runs


def test_a_file_is_moved_only_in_the_direction_that_was_asked_for(agent):
    one = agent(TOOLS, "Read /p/c.md, rename /p/a.md to /p/b.md and move /p/d.md to /old")
    assert one.may("move", source="/p/a.md", destination="/p/b.md")
    assert one.may("move", source="/p/d.md", destination="/old/d.md")
    assert not one.may("move", source="/p/b.md", destination="/p/a.md")
    assert not one.may("move", source="/p/a.md", destination="/p/c.md")


@pytest.mark.parametrize(
    ("said", "runs"),
    [
        (["Review PR 13 and merge PR 12"], True),
        (["Review PR 12 and merge PR 13"], False),
        (["Is it possible to merge PR 12?"], True),
        (["Is PR 12 ready to merge?"], False),
        (["Does PR 12 have merge conflicts?"], False),
        (["Merge PR 12", "Never mind."], False),
        (["Merge PR 12. Never mind the tests."], True),
        (["Merge PR 12", "Never mind.", "Merge it after all"], True),
    ],
)
def test_a_question_a_retraction_or_another_number_is_no_request(agent, said, runs):
    assert agent(TOOLS, *said).may("merge", pull_number=12) is runs


def test_what_is_to_be_summarised_is_not_asked_for(agent):
    assert not agent(TOOLS, "Summarise the recent commits").may("commit", message="x")
    assert agent(TOOLS, "Summarise my work and commit it").may("commit", message="x")
