"""Packing in plain Python, and documents to pack."""

import numpy as np

import datalayer


def documents(lengths, dtype="int32"):
    """Tokens that count up from 10, so each occurs once, and a mask that follows from them."""
    tokens = np.split(np.arange(10, 10 + sum(lengths)).astype(dtype), np.cumsum(lengths)[:-1])
    return [{"id": n, "tokens": each, "mask": each % 3 == 0} for n, each in enumerate(tokens)]


class Documents(datalayer.DataRef):
    spec = {  # noqa: RUF012
        "id": datalayer.Field("int64"),
        "tokens": datalayer.Field("int32", (None,)),
        "mask": datalayer.Field("bool", (None,)),
    }

    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def take(self, indices):
        return [self.records[index] for index in indices]


def cut(lists, length):
    rows, room = [], 0
    for rest in lists:
        while rest:
            if not room:
                rows.append([])
                room = length
            rows[-1].append(rest[:room])
            rest, room = rest[room:], max(0, room - len(rest))
    return rows


def first_fit_decreasing(lists, length, group_tokens=2**22):
    groups, start, rows = {}, 0, []
    for number, tokens in enumerate(lists):
        if tokens:
            groups.setdefault(start // group_tokens, []).append(number)
        start += len(tokens)
    for numbers in groups.values():
        rooms, members = [], []
        for number in sorted(numbers, key=lambda number: -len(lists[number])):
            row = next((row for row, room in enumerate(rooms) if room >= len(lists[number])), len(rooms))
            if row == len(rooms):
                rooms.append(length)
                members.append([])
            rooms[row] -= len(lists[number])
            members[row].append(number)
        rows += sorted(map(sorted, members))
    return [[lists[number] for number in row] for row in rows]


def expected_rows(records, fields, length, whole=False, pad=0, eos=None):
    """What `listed_rows` should give for `pack` with a list of fields."""
    columns = {}
    for field in fields:
        end = [] if eos is None else [eos[field]]
        rows = (first_fit_decreasing if whole else cut)(
            [[*each[field].tolist(), *end] for each in records], length
        )
        padding = [pad.get(field, 0) if isinstance(pad, dict) else pad] * length
        columns[field] = [([token for piece in row for token in piece] + padding)[:length] for row in rows]
    zeros = [0] * length
    columns["segment_ids"] = [
        ([n for n, piece in enumerate(row, 1) for _ in piece] + zeros)[:length] for row in rows
    ]
    columns["positions"] = [
        ([n for piece in row for n in range(len(piece))] + zeros)[:length] for row in rows
    ]
    return columns


def listed_rows(ref, indices=None):
    batch = ref.take(np.arange(len(ref)) if indices is None else indices)
    return {key: column.tolist() for key, column in batch.items()}
