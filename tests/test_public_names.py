"""Every public name is documented, and used by some test."""

import inspect
import re
from pathlib import Path

import stitchwork as sw


def test_all_lists_exactly_the_public_names():
    public = {name for name, value in vars(sw).items() if not inspect.ismodule(value)}
    assert sorted(sw.__all__) == sorted(name for name in public if not name.startswith("_"))


def test_every_function_and_class_has_a_docstring():
    callables = [name for name in sw.__all__ if callable(getattr(sw, name))]
    assert [name for name in callables if not getattr(sw, name).__doc__] == []


def test_every_name_appears_in_some_test():
    """As `sw.name`, or in a string that a table looks up."""
    source = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py"))
    strings = " ".join(re.findall(r'"([a-z0-9_ ]+)"', source))
    used = {*re.findall(r"\bsw\.(\w+)", source), *strings.split()}
    assert [name for name in sw.__all__ if name not in used] == []
