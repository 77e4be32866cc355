import copy
import re
import sys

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
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("grbl_runtime.")]
    patterns = [each for module in modules for each in vars(module).values() if type(each) is kind]
    assert len(patterns) > 20
    assert all(pattern.groups >= 0 for pattern in patterns)
