import pytest

from master_config import ConfigError, load_experiment

# Three lines, so a test's own text starts on line 4.
REQUIRED = """\
entrypoint: model_def:Trial
hyperparameters: {global_batch_size: 8}
searcher: {name: single, max_length: {batches: 10}}
"""


@pytest.fixture
def load(tmp_path):
    """Loads YAML text, after the required sections that it does not have itself."""

    def load(text="", *overrides):
        required = [row if row.split()[0] not in text else "" for row in REQUIRED.splitlines()]
        path = tmp_path / "const.yaml"
        path.write_text("\n".join([*required, text]), encoding="utf-8")
        return load_experiment(path, overrides)

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The error's text for such YAML, with the folder left out."""

    def refusal(text="", *overrides):
        with pytest.raises(ConfigError) as caught:
            load(text, *overrides)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
