"""Records with fields of most kinds, whose schema widens on the way, and a way to compare batches."""

import numpy as np


def varied_records(count, blob_bytes):
    random = np.random.default_rng(0)
    for n in range(count):
        record = {
            "n": n,
            "blob": random.integers(0, 4, random.integers(2 * blob_bytes), np.uint8).tobytes(),
            "image": random.integers(0, 8, (blob_bytes // 32, 8), np.uint8),
            "tokens": random.integers(1, 1000, random.integers(1, 60), np.int32),
            "text": None if n > count // 3 and n % 7 == 0 else "é" * (n % 11),
            "score": n if n < count // 2 else n + 0.5,
        }
        yield record | ({"late": n} if n > 2 * count // 3 and n % 3 else {})


def plain(value):
    """Compares equal only where types, shapes and values do."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if hasattr(value, "numpy"):
        return plain(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        is_listed = value.dtype == object or np.ma.isMaskedArray(value)
        return str(value.dtype), value.shape, plain(value.tolist()) if is_listed else value.tobytes()
    return value
