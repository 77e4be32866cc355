"""Read the result files of promptfoo and Inspect as an evaluation table.

A test that was run several times, as repeats, epochs or under several prompts, is one row with its mean score. The
ladder needs independent rows, and repeats of one test are not.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import orjson

from grbl_runtime.errors import UsageError
from grbl_runtime.succession.table import POOLED, Row, read_score, read_table
from grbl_runtime.values import Json

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # Inspect compresses its archives with Zstandard.

_INSPECT_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_PROMPTFOO_ERROR = 2


class Result(NamedTuple):
    """One run of one test."""

    names: tuple[str, ...]
    """Each name under which the thing that was tested can be chosen."""
    test: Hashable
    scores: dict[str, Json]
    default_metric: str | None
    labels: dict[str, Json]
    failed: bool
    """The model gave an error, which counts as 0."""


def read_rows(
    paths: Sequence[Path], incumbent: str, successor: str, context: str | None, metric: str | None, encoding: str
) -> list[Row]:
    """The rows of one table, or of any number of result files. Raises UsageError."""
    results = []
    for path in paths:
        if (found := _read(path)) is not None:
            results += found
        elif len(paths) == 1 and not metric:
            return read_table(path, incumbent, successor, context, encoding=encoding)
        else:
            raise UsageError(f"{path} holds no results of promptfoo or Inspect. Give a table alone, with no --metric.")
    return _paired(results, incumbent, successor, context, metric)


def _read(path: Path) -> list[Result] | None:
    """The results in a file of either tool, or None if it is something else. Raises UsageError if it is damaged."""
    try:
        if path.suffix.lower() == ".eval":
            with zipfile.ZipFile(path) as archive:
                header, samples = (orjson.loads(archive.read(f"{name}.json")) for name in ("header", "summaries"))
            return list(_inspect(path, header | {"samples": samples}))
        match _documents(path):
            case [{"eval": {"task": _}} as log]:
                return list(_inspect(path, log))
            case [{"results": {"results": list(results)}}] | ([{"testIdx": _, "provider": _}, *_] as results):
                return list(_promptfoo(results))
    except (KeyError, TypeError, AttributeError, ValueError, OSError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path}: not a finished result file of promptfoo or Inspect ({error!r}).") from None
    return None


def _paired(
    results: Sequence[Result], incumbent: str, successor: str, context: str | None, metric: str | None
) -> list[Row]:
    """One row for each test that either model took. Raises UsageError for a name that the results lack."""
    known = sorted({name for result in results for name in result.names})
    for name in incumbent, successor:
        if name not in known:
            raise UsageError(f"No results are named {name!r}. There are: {_listed(known)}.")
    metrics = sorted({name for result in results for name in result.scores})
    if metric not in metrics and (metric is not None or any(r.scores and not r.default_metric for r in results)):
        raise UsageError(f"Choose a score with --metric. There are: {_listed(metrics)}.")

    tests: dict[tuple[Hashable, str], dict[str, list[float]]] = defaultdict(lambda: {incumbent: [], successor: []})
    for number, result in enumerate(results, 1):
        if incumbent in result.names and successor in result.names:
            raise UsageError(f"{incumbent!r} and {successor!r} name the same results. There are: {_listed(known)}.")
        name = incumbent if incumbent in result.names else successor
        if name not in result.names:
            continue
        if context is not None and result.labels.get(context) in (None, ""):
            raise UsageError(f"Result {number} has no metadata {context!r}. It has: {_listed(result.labels)}.")
        scores = tests[result.test, POOLED if context is None else str(result.labels[context])][name]
        chosen = metric or result.default_metric or ""
        score = 0.0 if result.failed else read_score(result.scores.get(chosen), number, chosen)
        scores += [] if score is None else [score]
    return [
        Row(number, name, *(fmean(scores[model]) if scores[model] else None for model in (incumbent, successor)))
        for number, ((_, name), scores) in enumerate(tests.items(), 1)
    ]


def _documents(path: Path) -> list[Json]:
    """The JSON in a .json or .jsonl file. Whatever does not parse is left to the table reader to explain."""
    if path.suffix.lower() not in (".json", ".jsonl"):
        return []
    try:
        text = path.read_text(encoding="utf-8-sig")
        parts = [text] if path.suffix.lower() == ".json" else filter(str.strip, text.split("\n"))
        return [orjson.loads(part) for part in parts]
    except ValueError:
        return []


def _promptfoo(results: Iterable[Json]) -> Iterator[Result]:
    for result in results:
        provider, prompt, case = result["provider"], result["prompt"]["label"], result["testCase"]
        model = provider.get("label") or provider["id"]
        # Each repeat has a `testIdx` of its own, so a test is known by what it says.
        test = orjson.dumps([result["vars"], case.get("assert"), case.get("description")], option=orjson.OPT_SORT_KEYS)
        scores = {**result.get("namedScores", {}), "score": result["score"], "success": result["success"]}
        labels = result["vars"] | case.get("metadata", {})
        failed = result.get("failureReason") == _PROMPTFOO_ERROR
        yield Result((model, prompt, f"{model}/{prompt}"), test, scores, "score", labels, failed)


def _inspect(path: Path, log: Json) -> Iterator[Result]:
    task, model = log["eval"]["task"], log["eval"]["model"]
    for sample in log["samples"]:
        scores: dict[str, Json] = {}
        for scorer, score in (sample.get("scores") or {}).items():
            value = score["value"]
            parts = {f"{scorer}/{k}": v for k, v in value.items()} if isinstance(value, dict) else {scorer: value}
            scores |= {name: _INSPECT_GRADES.get(str(part), part) for name, part in parts.items()}
        only = next(iter(scores)) if len(scores) == 1 else None
        labels = {"task": task} | (sample.get("metadata") or {})
        failed = bool(sample.get("error")) and not scores
        yield Result((model, path.name), (task, sample["id"]), scores, only, labels, failed)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:80]) for name in list(names)[:30]) or "none"
