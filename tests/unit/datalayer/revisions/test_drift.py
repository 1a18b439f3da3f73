import importlib
import shutil
import sys

import pytest

import datalayer
from datalayer.revisions.drift import fingerprint
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import read

MAIN = '''
import threading
from pathlib import Path

import drift_helpers
from drift_helpers import Scaler

DATA = Path(__file__).parent / "data"
OFFSETS = {"used": 1, "unused": 2}


class Trial:
    def __init__(self):
        self.image_size = 28
        self.learning_rate = 0.1
        self.crop = 3
        self.lock = threading.Lock()
        self.calls = []

    @property
    def area(self):
        return self.crop**2

    def load(self, storage):
        count = 2

        @storage.cacheable("d", 1, sources=[DATA], on_change="warn")
        def make():
            """Makes records."""
            import drift_lazy

            self.calls.append(DATA)
            with self.lock:  # A comment.
                first = drift_helpers.double(self.image_size) + OFFSETS["used"] + self.area
            return [Scaler().apply(first) + drift_lazy.BIAS + drift_helpers.margin(self)] * count

        return make()
'''
HELPERS = """
def double(number, factor=2):
    return _times(number, factor)


def _times(a, b):
    return a * b


def margin(trial):
    return len(f"{trial.crop}") * 0


def unused():
    return 5


class Scaler:
    def apply(self, number):
        return number * 10
"""


@pytest.fixture
def project(tmp_path, storage, caplog, monkeypatch):
    """`run(old, new)` edits the project, loads it afresh, and returns the warnings of a call."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folders = [tmp_path / "checkout"]
    (folders[0] / "data").mkdir(parents=True)
    (folders[0] / "data" / "rows.csv").write_text("1")
    for name, text in {"drift_main": MAIN, "drift_helpers": HELPERS, "drift_lazy": "BIAS = 4\n"}.items():
        (folders[0] / f"{name}.py").write_text(text)

    def run(old="", new="", move=False):
        if move:
            folders[0] = shutil.move(folders[0], tmp_path / "moved")
        for path in folders[0].glob("*.py") if old else ():
            path.write_text(path.read_text().replace(old, new))
        caplog.clear()
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folders[0])
            ref = importlib.import_module("drift_main").Trial().load(storage)
        for name in ("drift_main", "drift_helpers", "drift_lazy"):
            sys.modules.pop(name, None)
        assert read(ref) == [664, 664]
        return " ".join(record.message for record in caplog.records if record.levelname == "WARNING")

    assert run() == ""
    return run


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# A comment.", "# Another.\n\n"),
        ("Makes records.", "Other words."),
        ("import threading", "\n\n\nimport threading"),
        ("learning_rate = 0.1", "learning_rate = 0.2"),
        ('"unused": 2', '"unused": 3'),
        ("return 5", "return 6"),
        ("def _times(a, b):", "def _times(a: int, b: int) -> int:"),
        ("self.calls = []", "self.calls = [1]"),
    ],
)
def test_what_cannot_change_the_records_gets_no_warning(project, old, new):
    assert project(old, new) == ""


def test_moving_the_checkout_gets_no_warning(project):
    assert project(move=True) == ""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("image_size = 28", "image_size = 32", "value self.image_size changed from 28 to 32"),
        ("count = 2", "count = 3", "value count changed"),
        ('"used": 1', '"used": 7', "value OFFSETS['used'] changed"),
        ("self.crop = 3", "self.crop = 4", "value self.crop in Trial.area changed"),
        ("self.crop = 3", "self.crop = 4", "value trial.crop in margin changed"),
        ("a * b", "a + b", "function _times changed"),
        ("factor=2", "factor=3", "value factor in double changed from 2 to 3"),
        ("number * 10", "number * 11", "function Scaler.apply changed"),
        ("BIAS = 4", "BIAS = 5", "value drift_lazy.BIAS changed"),
        ("] * count", "] * count * 1", "function make changed"),
    ],
)
def test_a_change_is_named_with_the_remedy(project, old, new, named):
    warning = project(old, new)
    assert named in warning and 'on_change="rebuild"' in warning


def test_an_edited_source_file_is_named(project, tmp_path):
    path = tmp_path / "checkout" / "data" / "rows.csv"
    path.write_text("12")
    path.with_name("more.csv").touch()
    warning = project()
    assert f"file {path} changed" in warning and "more.csv is new" in warning


def test_what_has_no_fingerprint_is_listed(project, storage):
    left_out = storage.fetch("d", 1).manifest.fingerprint.left_out
    assert left_out == ["self.lock (of type lock)", "self.calls, which the factory changes"]


def of_code(factory, **getters):
    return fingerprint.take(fingerprint.Subject(factory, getters=getters))


STYLES = {
    "decorator": "def by(k):\n return lambda f: wraps(f)(lambda: f() * k)\n@by({})\ndef make(): return 1",
    "private": "class A:\n _K = {}\n def g(self): return self._K\ndef make(): return A().g()",
    "callable": "@dataclass\nclass S:\n def __call__(self): return {}\nt = S()\ndef make(): return t()",
    "super": "class A:\n def g(s): return {}\nclass B(A):\n def g(s): return super().g()\nmake = B().g",
    "mangled": "class A:\n def __init__(s): s.__k = {}\n def g(s): return s.__k\nmake = A().g",
    "default": "@dataclass\nclass C:\n n: int = field(default_factory=lambda: {})\nmake = lambda: C().n",
    "dict order": "D = dict.fromkeys([{0}, 5 - {0}])\ndef make(): return list(D)",
    "library function": "g = [0, 0, math.floor, math.ceil][{}]\ndef make(): return g(1.5)",
    "bound builtin": "g = '{}'.join\ndef make(): return g('ab')",
    "loop variable": "n = {}\ndef make(): return n, [n for n in 'a']",
    "alias": "class C: pass\nc = C()\nc.n = {}\ndef make():\n d = c\n return d.n",
    "steps": "class S:\n def __init__(s, k): s.k = k\nT = [S({})]\ndef make(): return [t.k for t in T]",
    "twice": "A, B = dict(n=1), dict(n={})\ndef f(o): return o['n']\ndef make(): return f(A), f(B)",
    "enum": "class E(Enum):\n A = {}\ndef make(): return E.A.value",
    "getattr": "class C: pass\nc = C()\nc.n = {}\ndef make(): return getattr(c, 'n')",
    "getattr by a variable": "class C: pass\nc = C()\nc.n = {}\ndef make(k='n'): return getattr(c, k)",
    "a default for getattr": "class C: pass\nc = C()\nif {} > 2: c.n = 1\nmake = lambda: getattr(c, 'n', 0)",
    "__getattr__": "class C:\n def __getattr__(s, k): return s.__dict__['d'][k]\nc = C()\nc.d = dict(n={})\n"
    "def make(): return c.n",
    "a call's result": "class C: pass\nc = C()\nc.n = {}\ndef get(): return c\ndef make(): return get().n",
    "kept by a constructor": "class C: pass\nc = C()\nc.n = {}\nclass H:\n def __init__(s, c): s.c = c\n"
    " def g(s): return s.c.n\ndef make(): return H(c).g()",
    "globals": "def f2(): return {}\ndef make(k=2): return globals()[f'f{{k}}']()",
    "a library's base": "import textwrap\nclass W(textwrap.TextWrapper): pass\nw = W({})\n"
    "def make(): return w.wrap('abcd')",
    "a library's class": "import collections as c\nK = [0, 0, c.deque, c.Counter][{}]\nmake = lambda: K('a')",
    "a pattern": "import re\nP = re.compile('a{{{}}}')\ndef make(): return P.findall('aaa')",
    "a class's object": "import re\nclass C:\n P = re.compile('{}')\ndef make(): return C().P.pattern",
    "three of a kind": "class S:\n def __init__(s, k): s.k = k\n def f(s, x): return x + s.k\n"
    "A, B, C = S(2), S(3), S({})\ndef make(): return A.f(0), B.f(0), C.f(0)",
    "read and added to": "V = dict(a={})\ndef make(): return V.setdefault('b', len(V)), V['a']",
    "a table that is completed": "T = dict(a={})\ndef f(k):\n if k not in T: T[k] = len(k)\n return T[k]\n"
    "def make(): return f('a')",
    "changed and then used": "O = dict(n={})\ndef make():\n O.update(m=1)\n return dict(O)",
    "appended and returned": "L, n = [], {}\ndef make():\n L.append(n)\n return L",
    "printed to a file": "import io\nn = {}\ndef make():\n f = io.StringIO()\n print(n, file=f)\n return f",
    "in a query": "MIN = {}\ndef make(frame=None): return frame.query('a > @MIN')",
    "a condition": "n = {}\ndef make():\n m = n\n if m: print(m)\n return m",
    "a default factory": "import collections\nD = collections.defaultdict(lambda: {})\nmake = lambda: D['a']",
}
UNREAD = {
    "get": "O = dict(n=1, rate={})\ndef make(): return O.get('n', 3)",
    "dict in a helper": "O = dict(n=1, rate={})\ndef f(o): return o['n']\ndef make(): return f(O)",
    "dataclass in a helper": "@dataclass\nclass C:\n r: int\n n = 1\nc = C({})\ndef f(c): return c.n\n"
    "def make(): return f(c=c)",
    "alias of a dict": "O = dict(n=1, rate={})\ndef make():\n c = O\n return c['n']",
    "printed": "rank = {}\ndef make():\n print(f'rank {{rank}} builds')\n return 1",
    "logged": "import logging\nrank = {}\ndef make():\n logging.info('%d', rank)\n return 1",
    "a counter": "n = {}\ndef make():\n global n\n n += 1\n return 1",
    "a counter in a dict": "N = dict(a={})\ndef make():\n N['a'] = N.get('a', 0) + 1\n return 1",
    "a record of calls": "L, n = [], {}\ndef make():\n L.append(n)\n return 1",
    "a memo": "M = {{}}\ndef f(k):\n if k not in M: M[k] = k * 2\n return M[k]\nf({})\nmake = lambda: f(9)",
    "an object's memo": "class T:\n def __init__(s): s.cache, s.hits = dict(x=0), 0\n def __call__(s, k):\n"
    "  s.hits += 1\n  if k not in s.cache: s.cache[k] = k\n  return s.cache[k]\n"
    "t = T()\nlist(map(t, range({})))\nmake = lambda: map(t, [9])",
    "set before it is read": "class C: pass\nc = C()\nc.n = {}\ndef make():\n c.n = 1\n return c.n",
}


@pytest.mark.parametrize("style", STYLES | UNREAD)
def test_a_value_counts_if_and_only_if_it_is_read_however_that_is_written(style, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    imports = "import math\nfrom dataclasses import *\nfrom enum import Enum\nfrom functools import wraps\n"

    def take(name, number):
        (tmp_path / f"{name}.py").write_text(imports + (STYLES | UNREAD)[style].format(number) + "\n")
        importlib.invalidate_caches()
        found = of_code(importlib.import_module(name).make)
        del sys.modules[name]
        assert found.unstable == []
        return found

    first = take("styled", 2).fingerprint
    assert take("same", 2).changes(first) == []
    assert bool(take("edited", 3).changes(first)) == (style in STYLES)


def sized(storage, size, on_change):
    return storage.cacheable("d", 1, on_change=on_change)(lambda: range(size))()


def test_each_policy(storage):
    assert [len(sized(storage, size, "warn")) for size in (1, 2)] == [1, 1]
    with pytest.raises(datalayer.DriftError, match="value size changed from 1 to 2"):
        sized(storage, 2, "error")
    assert [len(sized(storage, size, "rebuild")) for size in (2, 1, 2)] == [2, 1, 2]
    assert [len(sized(storage, size, "warn")) for size in (1, 3)] == [1, 2]
    assert storage.fetch("d", 1).revision == sized(storage, 2, "error").revision


def test_an_experiment_stays_on_its_revision_when_files_change_but_not_when_values_do(storage, tmp_path):
    source = tmp_path / "source"
    scoped = storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins")), on_change="rebuild"))

    def call(where, text, copies):
        source.write_text(text)
        return list(where.cacheable("d", 1, sources=source)(lambda: [source.read_text()] * copies)())

    assert [call(scoped, "a", 1), call(scoped, "bb", 1), call(scoped, "bb", 2)] == [
        ["a"],
        ["a"],
        ["bb", "bb"],
    ]


def test_what_a_getter_of_the_host_returns_counts():
    def take(data):
        context = object()
        factory = lambda: context.get_data_config()["path"]  # noqa: E731
        return of_code(factory, get_data_config=data)

    first = take({"path": "a", "other": 1}).fingerprint
    assert take({"path": "a", "other": 2}).changes(first) == []
    assert take({"path": "b", "other": 1}).changes(first) == ["value context.get_data_config()['path']"]
