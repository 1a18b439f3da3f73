import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*/*.md"))


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/library/caching.md",
        "docs/library/combining.md",
        "docs/reference/porting.md",
        "docs/library/frames.md",
        "docs/library/order.md",
        "docs/library/storage.md",
        "docs/library/changing.md",
    ],
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = examples(ROOT / page, "python"), {"__name__": "example"}
    assert blocks
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page}, example {number}", "exec"), names)


def test_the_readmes_trial_trains_from_its_experiment_file(tmp_path):
    (tmp_path / "model_def.py").write_text(examples(README, "python")[-1])
    (tmp_path / "sum.yaml").write_text(examples(README, "yaml")[0])
    command = [sys.executable, "-m", "harness", "run", "sum.yaml", "--output", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    last = json.loads((tmp_path / "out/trial-1/metrics.jsonl").read_text().splitlines()[-1])
    assert last["metrics"]["val_loss"] < 1e-3


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in README.read_text()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", [README, ROOT / "CONTRIBUTING.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)
