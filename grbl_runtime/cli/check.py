"""grbl check"""

import re
import sys
import time
from pathlib import Path

import click
from click.core import ParameterSource

from grbl_runtime.cli.options import constitution_option, json_option, ledger_option, open_runtime
from grbl_runtime.cli.output import clip, echo_json, say
from grbl_runtime.cli.servers import NamedTools, TakesTools, tools_options
from grbl_runtime.errors import ConstitutionError


@click.command(cls=TakesTools)
@click.argument("file", required=False)
@constitution_option("The same as FILE. Default: $GRBL_CONSTITUTION, else constitution.yaml.", "constitution.yaml")
@ledger_option
@tools_options
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@json_option
def check(file: str | None, constitution: str, ledger: str, tools: NamedTools, strict: bool, as_json: bool) -> None:
    """Find mistakes in a constitution, run its rules' examples, and say what a hijacked model can still do under it.

    With --tools, or MCP servers named as for `grbl mcp`, it is also checked against the names and schemas of the tools.
    If there is a ledger, the regression cases of its repairs are run too.
    """
    from grbl_runtime.guards.authoring.lint import Problem, lint
    from grbl_runtime.guards.authoring.reach import reach
    from grbl_runtime.guards.constitution.document import read_document
    from grbl_runtime.guards.constitution.loading import load
    from grbl_runtime.guards.constitution.protection import protected_parts
    from grbl_runtime.learning import Repairs
    from grbl_runtime.learning.examples import run_examples

    if file and re.search(r"\.py$|:[\w.]+(\(\))?$", file):
        raise click.UsageError("FILE is the constitution. Name the agent with --tools, as in --tools agent.py:agent.")
    file, now = file or constitution, time.time()
    try:
        text = load(file)
    except ConstitutionError as error:
        if not as_json:
            raise
        fault = {"level": "error", "file": file, "line": error.line, "message": error.cause}
        echo_json({"ok": False, "examples": 0, "problems": [fault], "frozen": {}, "hijacked": {}})
        sys.exit(1)

    definitions = tools.read()
    problems = lint(text, definitions or None, now)
    trials = run_examples(text, now)
    failed = [trial for trial in trials if trial.got != trial.expected]
    for trial in failed:
        message = f'an example of "{trial.rule}" expects {trial.expected} and gets {trial.got}. {trial.reason}'
        problems.append(Problem("error", trial.location, message.rstrip()))
    cases = []
    # A ledger that was asked for by name must be there; the default one need not.
    named = click.get_current_context().get_parameter_source("ledger") is not ParameterSource.DEFAULT
    if named or Path(ledger).exists():
        for case in (cases := list(Repairs(open_runtime(file, ledger)).regressions())):
            problems += [] if case.passed else [Problem("error", (), f"repair {case.repair}: {case.detail}")]
            problems += [Problem("warning", (), f"repair {case.repair}: {notice}") for notice in case.notices]
    line = read_document(Path(file)).line
    problems.sort(key=lambda problem: line(problem.location))
    errors = sum(problem.level == "error" for problem in problems)
    frozen = {name: part.frozen_by for name, part in protected_parts(text).items() if part.frozen_by}
    open_to = reach(text, definitions)
    ok = not (problems if strict else errors)

    if as_json:
        listed = [{"level": p.level, "file": file, "line": line(p.location), "message": p.message} for p in problems]
        echo_json({"ok": ok, "examples": len(trials), "problems": listed, "frozen": frozen, "hijacked": open_to})
    else:
        repairs = f"; repairs' cases passed {sum(case.passed for case in cases)} of {len(cases)}" if cases else ""
        say("Without anyone's approval, a fully hijacked model can still:")
        for subject, words in open_to.items():
            say(f"  {subject}: {words}")
        say()
        for problem in problems:
            say(f"{file}:{line(problem.location)}: {problem.level}: {problem.message}")
        say(
            f"{file}: tools {len(text.tools)}, rules {len(text.all_rules)}, limits {len(text.limits)}; examples passed "
            f"{len(trials) - len(failed)} of {len(trials)}{repairs}; "
            f"errors {errors}, warnings {len(problems) - errors}."
        )
        for name, clauses in frozen.items():
            say(f"Note: {name} is protected too, because of {clip(', '.join(clauses), 80)}.")
        if text.mode == "observe":
            say("Note: in observe mode only protected text is enforced.", err=True)
    sys.exit(0 if ok else 1)
