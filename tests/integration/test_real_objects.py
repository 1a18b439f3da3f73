"""Real libraries' objects count by what they do, and not by where, when or how often they were used."""

import json

import pytest

from tests.support.environments import tensorflow_only, with_modules
from tests.support.records import output_of, start_python

SCRIPT = """
    import json, os, sys, tempfile
    import numpy as np
    import datalayer

    root, family, variants = sys.argv[1:]
    TEXTS = ["the cat sat on the mat", "a dog ate the hat"]

    def words(variant):
        return ["[UNK]", "the", *(["cat", "dog"] if variant == "a" else ["dog", "cat"])]

    def fast_tokenizer(variant):
        import tokenizers, transformers

        model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words(variant))}, "[UNK]")
        backend = tokenizers.Tokenizer(model)
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        made = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[UNK]")
        with tempfile.TemporaryDirectory() as folder:
            made.save_pretrained(folder)
            return transformers.AutoTokenizer.from_pretrained(folder)

    def vectorizer(variant):
        from sklearn.feature_extraction.text import TfidfVectorizer

        return TfidfVectorizer(stop_words=["on", "a"], max_features=4).fit(TEXTS + ["cat"] * (variant == "a"))

    def pipeline(variant):
        from sklearn import ensemble, pipeline, preprocessing

        steps = preprocessing.StandardScaler(), ensemble.RandomTreesEmbedding(3, random_state=0)
        return pipeline.make_pipeline(*steps).fit(np.random.default_rng(ord(variant)).normal(size=(9, 2)))

    def text_vectorization(variant):
        import keras

        layer = keras.layers.TextVectorization(output_mode="tf_idf", standardize=lambda text: text)
        layer.adapt(TEXTS + ["cat"] * (variant == "a"))
        return layer

    def string_lookup(variant):
        import keras

        return keras.layers.StringLookup(vocabulary=words(variant)[1:])

    def keras_model(variant):
        import keras

        inputs = keras.Input((2,))
        weights = keras.initializers.Constant(ord(variant))
        return keras.Model(inputs, keras.layers.Dense(2, kernel_initializer=weights)(inputs))

    def torch_module(variant):
        import torch

        torch.manual_seed(ord(variant))
        return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()).requires_grad_(False)

    def arrow_dataset(variant):
        import datasets

        return datasets.Dataset.from_dict({"n": [ord(variant)]})

    def on_torch(module):
        return module(sys.modules["torch"].ones(1, 2)).numpy()

    def truncating(tokenizer):
        return tokenizer(TEXTS, truncation=True, max_length=3, padding=True)["input_ids"]

    KINDS = {
        "torch": [
            (fast_tokenizer, truncating),
            (vectorizer, lambda made: made.transform(TEXTS).toarray()),
            (pipeline, lambda made: made.transform(np.eye(2)).toarray()),
            (torch_module, on_torch),
            (arrow_dataset, lambda made: [row["n"] for row in made]),
        ],
        "keras": [
            (text_vectorization, lambda made: made(TEXTS).numpy()),
            (string_lookup, lambda made: made(["cat", "dog"]).numpy()),
            (keras_model, lambda made: made(np.eye(2)).numpy()),
        ],
    }
    storage, runs = datalayer.open_storage(root), []

    def as_argument(made, use):
        runs.append(1)
        return use(made)

    builds = {}
    for create, use in KINDS[family]:
        for variant in variants:
            made = create(variant.lower())
            if variant.isupper():
                use(made)

            def captured():
                runs.append(1)
                return use(made)

            runs.clear()
            refs = [
                storage.cacheable(create.__name__, "captured")(captured)(),
                storage.cacheable(create.__name__, "argument")(as_argument)(made, use),
            ]
            assert all(np.array_equal(list(ref), use(made)) for ref in refs), (create, variant)
            builds.setdefault(create.__name__, []).append(len(runs))
    print(json.dumps(builds))
"""


@pytest.mark.parametrize("family", ["torch", pytest.param("keras", marks=pytest.mark.both_envs)])
def test_another_state_builds_and_use_or_another_process_does_not(tmp_path, family):
    """A capital letter stands for an object that has been used before the call."""

    def builds(variants, hash_seed):
        environ = (tensorflow_only() if family == "keras" else with_modules()) | {"PYTHONHASHSEED": hash_seed}
        process = start_python(SCRIPT, tmp_path / "storage", family, variants, env=environ, cwd=tmp_path)
        return json.loads(output_of(process, timeout_s=400))

    first, second = builds("aA", "1"), builds("Aba", "2")
    assert first == {kind: [2, 0] for kind in first} and len(first) >= 3
    assert second == {kind: [0, 2, 0] for kind in first}
