import copy
import gc
import re

import pytest

import grbl_runtime.runtime  # noqa: F401 (it holds the patterns)
from grbl_runtime.caching import lazy_regex


def test_a_lazy_regex_is_compiled_at_its_first_use():
    broken = lazy_regex("(")
    with pytest.raises(re.error):
        broken.search("")
    word = copy.deepcopy(lazy_regex("[a-z]+", re.IGNORECASE))
    assert word.findall("Pay Ann") == word.findall("Pay, Ann!") == ["Pay", "Ann"]


def test_every_lazy_regex_of_the_package_compiles():
    kind = type(lazy_regex(""))
    patterns = [each for each in gc.get_objects() if type(each) is kind and each.pattern != "("]
    assert len(patterns) > 20
    assert all(pattern.groups >= 0 for pattern in patterns)
