"""Writes scikit-learn's 1,797 handwritten digits as Parquet: python write_parquet.py FOLDER."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits


def write_digits(folder: Path) -> None:
    images, labels = load_digits(return_X_y=True)
    pixels = {f"pixel_{number}": column / 16 for number, column in enumerate(images.T)}
    table = pa.table({"id": range(len(labels)), "label": labels, **pixels})
    folder.mkdir(parents=True, exist_ok=True)
    for low in range(0, len(table), 600):
        pq.write_table(table.slice(low, 600), folder / f"part-{low:04d}.parquet")


if __name__ == "__main__":
    write_digits(Path(sys.argv[1] if len(sys.argv) > 1 else "digits-parquet"))
