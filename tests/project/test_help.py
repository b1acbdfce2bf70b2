"""`help()` of each public function names its arguments, and has an example that is true."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

FUNCTIONS = [
    name for name, value in vars(lw).items() if inspect.isfunction(value) and name[0] != "_"
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_names_every_argument(name):
    function = getattr(lw, name)
    words = set(re.findall(r"\w+", function.__doc__.partition(">>>")[0]))
    assert set(inspect.signature(function).parameters) <= words


@pytest.mark.slow(but=60)
@pytest.mark.parametrize("name", [*FUNCTIONS, "TensorSpec"])
def test_its_example_is_true(name):
    text = getattr(lw, name).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"lw": lw, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_typed_example_runs_and_gets_the_types_that_it_names():
    names = runpy.run_path(Path(__file__).parents[2] / "examples/typed.py")
    assert isinstance(names["plan"], lw.Plan) and isinstance(names["status"], lw.Status)
    assert names["restored"].max() == 63
