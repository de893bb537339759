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
    gone = "\n".join(make_public.broken(listed, found))
    assert not gone, f"Users rely on these:\n{gone}"


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, *, c)", False),
        ("f(a, b=2)", False),
        ("f(a, c=1, b=1)", False),
        ("f(a, b=1) async", False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(new, is_kept):
    assert make_public.is_kept_by("f(a, b=1)", new) == is_kept


def test_nothing_became_public_without_being_listed(listed, found):
    new = "\n".join(line for line in found if line not in listed)
    assert not new, f"These would be promised for good. If that is meant, run `{RENEW}`.\n{new}"


def test_the_lazy_module_gives_the_names_that_a_type_checker_sees():
    module = import_module("eventstore_projections")
    (branch,) = [n for n in ast.parse(inspect.getsource(module)).body if isinstance(n, ast.If)]
    typed = {
        alias.asname: getattr(import_module(statement.module), alias.name)
        for statement in branch.body
        for alias in statement.names
    }
    assert {each: getattr(module, each) for each in module.__all__} == typed
    assert not hasattr(module, "Unheard")
