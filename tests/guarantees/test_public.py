"""What is public is promised for good, so no change to it may pass unseen."""

import ast
import inspect
from importlib import import_module

import pytest

from guarantees import make_public

RENEW = "python tests/guarantees/make_public.py"


@pytest.fixture(scope="module")
def listed():
    return make_public.LIST.read_text().splitlines()


@pytest.fixture(scope="module")
def found():
    return list(make_public.lines())


def test_nothing_public_was_removed_or_changed(listed, found):
    gone = "\n".join(line for line in listed if line not in found)
    assert not gone, f"Users rely on these. If each old call still works, run `{RENEW}`.\n{gone}"


def test_nothing_became_public_without_being_listed(listed, found):
    new = "\n".join(line for line in found if line not in listed)
    assert not new, f"These would be promised for good. If that is meant, run `{RENEW}`.\n{new}"


@pytest.mark.parametrize("name", ["eventstore_projections", "eventstore_projections._for_tools"])
def test_a_lazy_module_gives_the_names_that_a_type_checker_sees(name):
    module = import_module(name)
    (branch,) = [n for n in ast.parse(inspect.getsource(module)).body if isinstance(n, ast.If)]
    typed = {
        alias.asname: getattr(import_module(statement.module), alias.name)
        for statement in branch.body
        for alias in statement.names
    }
    assert {each: getattr(module, each) for each in module.__all__} == typed
    assert not hasattr(module, "Unheard")
