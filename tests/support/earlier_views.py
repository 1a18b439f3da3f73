"""Views of the stored sample of splits and mixes. views.json has what the first release made of them."""

import datalayer

SHUFFLES = {"stored": False, "uniform": True, "windowed": datalayer.WindowedShuffle("1GiB", 2)}

VIEWS = {
    "plain": lambda ref: ref,
    "slice": lambda ref: ref.subset(slice(2, None, 2)),
    "indices": lambda ref: ref.subset([1, 5, 6, 20, 21, 22]),
    "concat": lambda ref: datalayer.concat([ref.subset(slice(9)), ref]),
    "counts": lambda ref: ref.split([12, 7, 4], seed=2)[0],
    "fractions": lambda ref: ref.split([0.5, 0.3, 0.2], seed=2)[0],
    "mix": lambda ref: datalayer.mix([ref.subset(slice(8)), ref.subset(slice(8, 13))]),
}


def stream_of(storage, view, shuffle):
    return VIEWS[view](storage.fetch("squares", "v1")).select(1).stream(SHUFFLES[shuffle], seed=3)
