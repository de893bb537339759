"""A snapshot serves the code that made it, in any process, and no other code."""

import os
import subprocess
import sys
import types

import pytest

from eventstore_projections import Accumulator

PROGRAM = """
import dataclasses, enum, functools, logging, operator, re, threading, typing
import msgspec, pydantic
Item = int
{}
State = typing.TypedDict("State", {{"x": typing.Annotated[list[Item], reduce]}})
"""

# Each has one @, which stands for 1 and then for 2.
REDUCERS = {
    "comprehension": "def reduce(a, b): return a + [x for x in b if x > @]",
    "lambda inside": "def reduce(a, b): return sorted(a + b, key=lambda x: x % @)",
    "set literal": "def reduce(a, b): return [x for x in a + b if x not in {'a', 'b', 'c', @}]",
    "bare set literal": "def reduce(a, b): return a if b[0] in {'a', 'b', 'c', 'd', @} else b",
    "keyword default": "def reduce(a, b, *, most=@): return (a + b)[-most:]",
    "constant": "MOST = @\ndef reduce(a, b): return (a + b)[-MOST:]",
    "table": "T = {'a': {'p', 'q', 'r', @}}\ndef reduce(a, b): return T['a'] & {*b}",
    "helper": "def cut(x): return x[-@:]\ndef reduce(a, b): return cut(a + b)",
    "cached helper": "@functools.cache\ndef n(): return @\ndef reduce(a, b): return b * n()",
    "recursion": "def reduce(a, b): return reduce(a + [@], b[1:]) if b else a",
    "captured function": "reduce = (lambda f: lambda a, b: f(a + b))(lambda x: x[-@:])",
    "decorated": (
        "def logged(f):\n  return functools.wraps(f)(lambda *a: f(*a))\n"
        "@logged\ndef reduce(a, b): return (a + b)[-@:]"
    ),
    "partial": "reduce = functools.partial(lambda a, b, f: f(a + b), f=lambda x: x[-@:])",
    "long pattern": "P = re.compile('a' * 300 + '@')\ndef reduce(a, b): return P and b",
    "other method": (
        "class R:\n  def cut(self, x): return x[-@:]\n"
        "  def __call__(self, a, b): return self.cut(a + b)\nreduce = R()"
    ),
    "class attribute": "class R:\n  n = @\n  def f(self, a, b): return b * self.n\nreduce = R().f",
    "object in an object": (
        "class C:\n  def __init__(self, n): self.n, self.lock = n, threading.Lock()\n"
        "config, log = C(C(@)), logging.getLogger('a')\n"
        "def reduce(a, b): return log and b * config.n.n"
    ),
    "module": "settings.MOST = @\ndef reduce(a, b): return (a + b)[-settings.MOST:]",
    "item's default": "@dataclasses.dataclass\nclass Item:\n  n: int = @\nreduce = operator.add",
    "item's Struct": "class Item(msgspec.Struct):\n  n: int = @\nreduce = operator.add",
    "item's validator": (
        "class Item(pydantic.BaseModel):\n  n: int\n  @pydantic.field_validator('n')\n"
        "  def scaled(cls, n): return n * @\nreduce = operator.add"
    ),
    "item's enum": "class Item(enum.Enum):\n  A = @\nreduce = operator.add",
}


def fold_name(store, source, number, lines_before=0):
    """As a program of that text would name its fold."""
    head, _, tail = source.rpartition("@")
    module = types.ModuleType("program")
    module.settings = types.ModuleType("settings")
    exec("\n" * lines_before + PROGRAM.format(f"{head}{number}{tail}"), vars(module))
    return Accumulator(store, "s", module.State)._fold.name


@pytest.mark.parametrize("name", REDUCERS)
def test_a_change_is_noticed_and_a_move_is_not(store, name):
    first = fold_name(store, REDUCERS[name], 1)
    assert first == fold_name(store, REDUCERS[name], 1, lines_before=3)
    assert first != fold_name(store, REDUCERS[name], 2)


NAMES = """
import runpy, sys, eventstore
here, store = runpy.run_path(sys.argv[1]), eventstore.open()
for name, source in here["REDUCERS"].items():
    print(name, here["fold_name"](store, source, 1))
"""


def test_every_process_gives_a_fold_the_same_name():
    command = [sys.executable, "-c", NAMES, __file__]
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    )
    assert first.splitlines() == second.splitlines()


def test_the_old_snapshot_is_left_after_a_change_inside_a_comprehension(store):
    def state(comparison):
        source = f"def reduce(a, b): return a + [x for x in b if x {comparison} 0]"
        exec(PROGRAM.format(source), namespace := {})
        return Accumulator(store, "s", namespace["State"])

    before = state(">")
    for _ in range(60):
        before.update(x=[1, -1])
    assert (before.get(), state("<").get()) == ({"x": [1] * 60}, {"x": [-1] * 60})
