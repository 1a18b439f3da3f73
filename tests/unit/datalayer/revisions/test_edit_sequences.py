"""Whatever is edited, a call gives what the factory would, and no state is built twice."""

import os
import random
import shutil

import pytest

MAIN = """
import project_helpers

HERE = Path(__file__).parent
OFFSETS = {{"used": {offset}, "unused": {noise}}}
OPTIONS = dict(parts=sorted(glob.glob("days/*.txt"))) if {has_parts} else {{}}


def make({first}size):
    # Comment {noise}.
    extra = sum(int(path.read_text()) for path in (HERE / "extra").iterdir())
    language = len(os.environ.get("APP_LANGUAGE", ""))
    for day in {days}:
        for number in range(size):
            scaled = project_helpers.scale(int(open(day).read()))
            yield [scaled, extra, language, OFFSETS["used"] {sign} number]
"""
CHOICES = {
    "offset": [1, 2],
    "sign": ["+", "-"],
    "factor": [2, 3],
    "size": [2, 3],
    "language": [None, "de", "eng"],
    "days/0.txt": ["1", "2", "33"],
    "days/1.txt": [None, "4", "5"],
    "days/2.txt": [None, "6"],
    "extra/a": ["10", "20"],
    "extra/b": [None, "100"],
}


def lay_out(project, state, has_parts, noise, monkeypatch):
    days = "[part]" if has_parts else 'sorted(glob.glob("days/*.txt"))'
    first = "part, " * has_parts
    values = {name: state[name] for name in ("offset", "sign")}
    project.define(MAIN.format(**values, noise=noise, has_parts=has_parts, days=days, first=first))
    project.write("project_helpers.py", f"def scale(n):\n    return n * {state['factor']}\n")
    monkeypatch.setenv("APP_LANGUAGE", state["language"] or "")
    if state["language"] is None:
        monkeypatch.delenv("APP_LANGUAGE")
    for name in filter(lambda name: "/" in name, state):
        path = project.folder / name
        if state[name] is None:
            path.unlink(missing_ok=True)
        elif not path.exists() or path.read_text() != state[name]:
            project.write(name, state[name])


@pytest.mark.parametrize("has_parts", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_edits(checkout, monkeypatch, seed, has_parts):
    luck, seen = random.Random(seed), set()
    history = [{name: choices[0] for name, choices in CHOICES.items()}]
    for step in range(30):
        action = luck.choice(["edit"] * 5 + ["undo"] * 2 + ["touch", "checkout", "forget"]) if step else ""
        if action == "edit":
            name = luck.choice(list(CHOICES))
            history.append(history[-1] | {name: luck.choice(CHOICES[name])})
        elif action == "undo":
            history.append(luck.choice(history[-4:]))
        elif action == "touch":
            os.utime("days/0.txt", (step, step))
        elif action == "checkout":
            checkout.move(f"checkout-{step}")
        elif action == "forget":
            shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
        state = history[-1]
        lay_out(checkout, state, has_parts, step, monkeypatch)
        assert checkout.call(state["size"]) == checkout.direct(state["size"]), (step, action)
        assert checkout.has_built == (repr(state) not in seen), (step, action, checkout.said)
        seen.add(repr(state))
