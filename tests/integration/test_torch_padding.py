import itertools

import pytest
import torch

import datalayer

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture
def ref(storage):
    return storage.submit(({"tokens": [n + 1] * (n % 7), "n": n} for n in range(40)), "d", 1)


def grouped(ref):
    return ref.stream(True, group_by_length="tokens", group_size=16)


def tokens(batches):
    return [batch["tokens"].tolist() for batch in batches]


def test_pytorch_gets_the_padded_numpy_batches(ref):
    expected = tokens(grouped(ref).batches(6, pad=-1))
    assert tokens(grouped(ref).to_torch_loader(6, pad=-1, num_workers=2)) == expected
    assert tokens(grouped(ref).map(dict).to_torch_loader(6, pad={"tokens": -1})) == expected
    assert tokens(grouped(ref).to_torch(6, pad=-1)) == expected
    assert isinstance(next(iter(grouped(ref).to_torch_loader(6, pad=0)))["tokens"], torch.Tensor)


def test_a_stream_and_a_loader_take_each_other_s_states(ref):
    expected = tokens(grouped(ref).batches(4, pad=0))
    stream, loader = grouped(ref), grouped(ref).to_torch_loader(4, pad=0)
    found = tokens(itertools.islice(stream.batches(4, pad=0), 3))
    loader.load_state_dict(stream.state_dict())
    found += tokens(itertools.islice(loader, 3))
    stream.load_state_dict(loader.state_dict())
    assert found + tokens(stream.batches(4, pad=0)) == expected
    with pytest.raises(datalayer.DataLayerError, match="on the loader"):
        loader.stream.state_dict()
    stream.map(dict).to_torch_loader(4)
    with pytest.raises(datalayer.DataLayerError, match="the one that you loop over"):
        stream.state_dict()


def test_what_cannot_be_padded_is_refused(storage, ref):
    with pytest.raises(datalayer.DataLayerError, match="pad= and collate_fn="):
        ref.stream().to_torch_loader(4, pad=0, collate_fn=list)
    with pytest.raises(datalayer.DataLayerError, match="batch_size"):
        ref.stream().to_torch(pad=0)
    nulls = storage.submit([{"a": [1]}, {"a": None}, {"a": [1, 2]}], "nulls", 1).stream(with_position=True)
    for stream in (nulls, nulls.map(dict)):
        with pytest.raises(datalayer.DataLayerError, match="field a has nulls"):
            list(stream.to_torch_loader(3, pad=0))
