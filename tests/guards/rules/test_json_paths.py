import pytest

from grbl_runtime.guards.rules.json_paths import compile_path


@pytest.mark.parametrize("test", [r"search(@, '\\d{4}')", "search(@, '(?i)CARD')", r"match(@, '.*\\p{Nd}{4}')"])
def test_patterns_are_re2(test):
    assert compile_path(f"$[?{test}]").findall(["card 4242", "a" * 50, 4242]) == ["card 4242"]


def test_a_bad_pattern_is_refused_in_a_path_and_matches_nothing_in_the_data():
    with pytest.raises(ValueError, match="RE2"):
        compile_path("$[?search(@, 'a(?=b)')]")
    assert compile_path("$[?search(@, @)]").findall(["(", "a"]) == ["a"]
