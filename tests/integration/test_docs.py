"""The examples in the README and the docs run, and their links lead somewhere."""

import importlib.util
import re
import subprocess
import sys

import numpy as np
import pytest
import yaml

from harness.search.plan import plan_trials
from master_config import load_experiment, parse_experiment
from tests.support.environments import ROOT, tensorflow_only, with_modules
from tests.support.feeds import Ranks
from tests.support.harness_runs import lines_in
from tests.support.horovod_scripts import MORE_KERAS, horovodrun
from tests.support.records import Integers, output_of, start_python

README = ROOT / "README.md"
DOCS = ROOT / "docs"
INDEX = DOCS / "README.md"
PAGES = sorted(set(DOCS.rglob("*.md")) - {INDEX})


def examples(page, language="python"):
    """The code blocks of a page, whose path starts at docs/."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    return blocks


def run_examples(page, **names):
    """Runs a page's Python examples in order, and returns the names that they define."""
    for number, block in enumerate(examples(page), 1):
        exec(compile(block, f"{page}, example {number}", "exec"), names)
    return names


def test_the_readme_leads_to_every_page():
    assert "(docs/README.md)" in README.read_text()
    assert [page.name for page in PAGES if f"({page.relative_to(DOCS)})" not in INDEX.read_text()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize(
    "page", [README, INDEX, ROOT / "CONTRIBUTING.md", *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_to_files_and_headings_that_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "library/caching.md",
        "library/changing.md",
        "library/combining.md",
        "library/text.md",
        "library/files.md",
        "library/frames.md",
        "library/images.md",
        "library/order.md",
        "library/storage.md",
        "reference/porting.md",
    ],
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, __name__="example")


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_the_pytorch_jax_and_grain_examples_run(tmp_path):
    program = "\n".join(examples("library/frameworks.md"))
    assert output_of(start_python(program + "print(len(labels))", cwd=tmp_path, env=with_modules())) == "10"


def test_the_example_experiment_file_loads(tmp_path):
    (tmp_path / "const.yaml").write_text(examples("reference/config.md", "yaml")[0])
    config = load_experiment(tmp_path / "const.yaml")
    assert config.hyperparameter_values() == {"global_batch_size": 64, "learning_rate": 0.001}


def test_the_keras_trial_trains_from_its_experiment_file(tmp_path):
    (tmp_path / "model_def.py").write_text(examples("training/trials.md")[0])
    (tmp_path / "line.yaml").write_text(examples("training/trials.md", "yaml")[0])
    command = [sys.executable, "-m", "harness", "run", "line.yaml", "--output", "out"]
    done = subprocess.run(command, cwd=tmp_path, env=tensorflow_only(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    last = lines_in(tmp_path / "out")[-1]
    assert last["metrics"]["val_loss"] < 1e-3


def test_the_keras_trial_learns_its_line_in_a_script():
    names = run_examples("training/trials.md")
    assert names["history"].history["loss"][-1] < 1e-3
    assert sum(len(labels) for _, labels in names["trial"].build_validation_data_loader()) == 60


@pytest.mark.estimator_env
def test_the_estimator_trial_learns_its_line():
    names = run_examples("training/estimator.md")
    assert names["result"]["loss"] < 1e-3
    assert names["result"]["worst_error"] < 0.1


def test_the_keras_manuals_callback_and_signature_work(tmp_path):
    import keras
    import tensorflow as tf

    from harness.keras.callback_state import dump_state, load_state
    from harness.keras.export import export_model

    names = run_examples("training/keras.md", tf=tf)
    before, after = names["LowestLoss"](), names["LowestLoss"]()
    before.on_test_end({"val_loss": 0.5})
    load_state(after, dump_state(before))
    assert after.lowest == 0.5

    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, kernel_initializer="identity")])
    export_model(model, tf.TensorSpec((8, 64)), names["serving_signatures"](None, model), tmp_path)
    exported = tf.saved_model.load(str(tmp_path))
    assert exported.signatures["classify"](pixels=tf.one_hot([7], 64))["digit"].numpy().tolist() == [7]


def test_each_kind_of_input_in_the_manual_gives_batches(config):
    _, wrapped, arrays, sequence = examples("training/inputs.md")
    names = {}
    exec(wrapped, names)
    assert len(Ranks(config, 1, lambda _: names["build_training_data_loader"]()).train(1)[0][0]) == 32
    exec(arrays + sequence, names)
    rows = np.arange(5)
    ranks = Ranks(
        config, 1, lambda _: names["build_training_data_loader"](), lambda _: names["Batches"](rows, rows, 2)
    )
    assert ranks.train(1)[0][0][0]["age"] == [0.0] * 6
    assert [y for _, y in ranks.validate()] == [[0, 1], [2, 3], [4]]


def test_the_manuals_grouped_and_augmented_input_is_exact(config, warnings_logged):
    def training(context):
        exec(examples("training/inputs.md")[0], names := {"context": context})
        return names["build_training_data_loader"]()

    hidden, whole = map(np.array, Ranks(config, 1, training).train(80)[-1][0])
    assert whole.all(axis=1).any() and whole[:, :-1].all() and 0 < np.mean(hidden != whole) < 0.3
    assert warnings_logged() == []


def test_the_manuals_grid_has_the_trials_that_it_says():
    [grid] = examples("training/search.md", "yaml")
    assert len(plan_trials(parse_experiment(yaml.safe_load(grid)))) == 18


@pytest.mark.both_envs
def test_keras_ranks_share_the_records_and_keep_the_same_weights(tmp_path):
    script, _ = examples("training/scripts.md")
    chief, other = horovodrun(tmp_path, script, MORE_KERAS)
    assert chief["size"] == 2 and (tmp_path / "sums.keras").exists()
    np.testing.assert_allclose(chief["weights"], [1, 1, 0], atol=0.01)
    for name in ("weights", "built_late", "own_loop"):
        assert chief[name] == other[name], name

    alone = Integers(11).stream(shuffle=True)
    for epoch in range(2):
        order = [int(record) for record in alone][:10]
        shares = zip(chief["passes"][epoch], other["passes"][epoch], strict=True)
        assert [sorted(a + b) for a, b in shares] == [sorted(order[low : low + 4]) for low in (0, 4, 8)]
    for notes in (chief, other):
        assert (notes["batches"], notes["validation"]) == (3, [0, 1, 2])
        assert "on rank 1" in notes["other_records"] and "wrap_model" in notes["unwrapped"]
        arrays, dataset, wrapped = notes["same_records"]
        assert "same arrays" in arrays and "neither cached nor sharded" in dataset and "tuple" in wrapped
        assert notes["loss"] == pytest.approx(notes["loss_over_all"], rel=1e-4)
        assert "vocabularies differ" in notes["vocabularies"] and notes["whole"] == list(range(11))


@pytest.mark.estimator_env
def test_estimator_ranks_learn_the_same_slope(tmp_path):
    _, script = examples("training/scripts.md")
    more = "notes = [float(estimator.get_variable_value(name)) for name in ('slope', 'global_step')]\n"
    chief, other = horovodrun(tmp_path, script, more)
    assert chief == other == [pytest.approx(2, abs=0.01), 40]


def test_a_notebook_trains_reuses_its_dataset_and_sees_an_edit(tmp_path, require):
    require(importlib.util.find_spec("IPython"), "install the dev extra")
    notebook = """
        import sys
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for cell in sys.argv[1:]:
            print("CELL", flush=True)
            shell.run_cell("import sys; sys.stderr = sys.stdout\\n" + cell).raise_error()
    """
    script, _ = examples("training/scripts.md")
    setup, factory, training = script.split("\n\n\n")
    again = factory + "\nmake_dataset(400);"
    cells = [
        setup,
        factory,
        training,
        again,
        again.replace("x.sum", "x.mean"),
        "print(model.get_weights()[0].sum())",
    ]
    environment = tensorflow_only() | {"IPYTHONDIR": str(tmp_path / "ipython")}
    output = output_of(start_python(notebook, *cells, cwd=tmp_path, env=environment))
    *_, repeated, edited, weights = output.split("CELL\n")
    assert "Reusing" in repeated and "changed" not in repeated
    assert "make_dataset" in edited and "changed" in edited
    assert float(weights) == pytest.approx(2, abs=0.01)
