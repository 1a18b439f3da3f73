import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "trials.md"


def test_the_manuals_trial_learns_its_line():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(example, names)
    assert names["history"].history["loss"][-1] < 1e-3
    assert sum(len(labels) for _, labels in names["trial"].build_validation_data_loader()) == 60
