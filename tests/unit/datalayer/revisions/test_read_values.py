"""A value is part of a factory's fingerprint only if the factory reads it."""

import importlib
import sys

import pytest

from datalayer.revisions.drift import fingerprint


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


def test_what_a_getter_of_the_host_returns_counts():
    def take(data):
        context = object()
        factory = lambda: context.get_data_config()["path"]  # noqa: E731
        return of_code(factory, get_data_config=data)

    first = take({"path": "a", "other": 1}).fingerprint
    assert take({"path": "a", "other": 2}).changes(first) == []
    assert take({"path": "b", "other": 1}).changes(first) == ["value context.get_data_config()['path']"]
