"""Result files, in the shapes that promptfoo 0.121 and Inspect 0.3 write."""

import json

import pytest
from click.testing import CliRunner

from grbl_runtime import UsageError
from grbl_runtime.cli import main
from grbl_runtime.succession.eval_results import read_rows, zipfile


def result(provider, word, score, prompt="short", failure=0):
    case = {"vars": {"word": word}, "metadata": {"topic": "pets"}, "assert": [{"type": "contains", "value": word}]}
    tested = {"provider": {"id": "echo", "label": provider}, "prompt": {"label": prompt}, "testIdx": 0}
    scores = {"score": score, "success": score == 1, "namedScores": {"tone": 0.25}, "failureReason": failure}
    return {**tested, **scores, "testCase": case, "vars": case["vars"]}


RESULTS = [
    *(
        result("old", "cat", 0.5),
        result("old", "cat", 1, "long"),
        result("new", "cat", 1),
        result("new", "cat", 1, "long"),
    ),
    *(result("old", "dog", 1), result("new", "dog", 0, failure=2), result("old", "eel", 1)),
]


def rows(paths, incumbent="old", successor="new", context=None, metric=None):
    return [row[1:] for row in read_rows(paths, incumbent, successor, context, metric, "utf-8")]


@pytest.fixture(params=["json", "jsonl"])
def promptfoo(request, tmp_path):
    path = tmp_path / f"results.{request.param}"
    whole = json.dumps({"evalId": "e", "results": {"version": 3, "results": RESULTS}}, indent=2)
    path.write_text(whole if request.param == "json" else "\r\n".join(map(json.dumps, RESULTS)), encoding="utf-8-sig")
    return [path]


@pytest.fixture(params=["eval", "json"])
def inspect(request, tmp_path):
    def log(model, *grades):
        header, path = {"eval": {"task": "quiz", "model": model}}, tmp_path / f"{model}.{request.param}"
        samples = [
            {"id": n // 2, "epoch": n % 2 + 1, "scores": {"match": {"value": grade}}, "metadata": {"topic": "law"}}
            for n, grade in enumerate(grades)
        ]
        if request.param == "json":
            path.write_text(json.dumps(header | {"samples": samples}))
            return path
        with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
            archive.writestr("header.json", json.dumps(header))
            archive.writestr("summaries.json", json.dumps(samples))
        return path

    return [log("old", "C", "I", "P", "N"), log("new", "C", True, 0.5, "1")]


def test_promptfoo_by_provider_prompt_or_both(promptfoo):
    assert rows(promptfoo, context="topic") == [("pets", 0.75, 1), ("pets", 1, 0), ("pets", 1, None)]
    assert rows(promptfoo, "short", "long")[0] == ("all", 0.75, 1)
    assert rows(promptfoo, "old/short", "old/long", metric="success")[0] == ("all", 0, 1)
    assert rows(promptfoo, metric="tone")[:2] == [("all", 0.25, 0.25), ("all", 0.25, 0)]


def test_inspect_by_model_or_file_with_epochs_averaged(inspect):
    assert rows(inspect, context="topic") == [("law", 0.5, 1), ("law", 0.25, 0.75)]
    assert rows(inspect, inspect[0].name, inspect[1].name) == rows(inspect)
    done = CliRunner().invoke(main, ["succession", "replay", *map(str, inspect), "--incumbent=old", "--successor=new"])
    assert "0.375 -> 0.875" in done.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"successor": "newer"}, "No results are named 'newer'. There are: 'long', 'new'"),
        ({"successor": "short"}, "name the same results"),
        ({"metric": "speed"}, "There are: 'score', 'success', 'tone'"),
        ({"context": "team"}, "no metadata 'team'. It has: 'word', 'topic'"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(promptfoo, options, message):
    with pytest.raises(UsageError, match=message):
        rows(promptfoo, **options)


def test_a_cut_log_is_refused(inspect):
    inspect[0].write_bytes(inspect[0].read_bytes()[:60])
    with pytest.raises(UsageError, match=r"old\..* promptfoo or Inspect"):
        rows(inspect)
