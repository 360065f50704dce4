"""Seeded ways to spoil a file: by its bytes, or by what it holds."""

import copy
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

EDGES = [0, 1, 2, 127, 128, 255, 65535, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
ODD_VALUES = [None, True, False, -1, 0.5, 1e308, float("nan"), *EDGES, 10**30]
ODD_VALUES += ["", " ", "x", "*", "..", "/", "[", "{{", "\0", "é", "\ud800", "a://[", "~nobody-here", "x" * 300]
ODD_VALUES += [[], {}, [[]], [None], [-1], ["x"], [0.5], {"x": None}, {"": {}}, [{"x": []}]]
SYNTAX = [*(bytes([byte]) for byte in b"\"'\\[]{},:;|\t\r\n #&*!?-<%\0\xff"), b"\\u", b"\xef\xbb\xbf", b'""', b"null"]
SYNTAX += [b"\n\n", b"9" * 5000, b"[" * 3000, b"1e999", b"NaN", b"sep=;\n", b"&a ", b"*a", b"<<: ", b"? ", b"---\n"]
SYNTAX += [b"!!%s " % tag for tag in b"int float bool set map seq omap pairs binary timestamp null".split()]
COLUMN_TYPES = [pa.int8(), pa.int64(), pa.uint64(), pa.float32(), pa.bool_(), pa.string()]


def spoil_bytes(rng, data):
    """Returns the data with one to three edits. Headers and footers get more than their share."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        near = rng.randrange(min(len(data), 140) + 1)
        at = rng.choice([near, len(data) - near, rng.randint(0, len(data)), rng.randint(0, len(data))])
        size = rng.choice([1, 2, 4, 8])
        match rng.randrange(8):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 2 | 3:
                number = (rng.choice(EDGES) % 256**size).to_bytes(size, "little")
                data[at : at + size] = number[: len(data) - at]
            case 4:
                del data[at : rng.choice([at + size, len(data)])]
            case 5:
                start = rng.randint(0, len(data))
                data[at:at] = data[start : start + size**2]
            case _:
                data[at : at + rng.randrange(2)] = rng.choice(SYNTAX)
    return bytes(data)


def spoil_value(rng, value):
    """Returns a copy of JSON-like data, with one part of it replaced or removed."""
    holder = [copy.deepcopy(value)]
    parent, key = holder, 0
    while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9:
        parent = parent[key]
        key = rng.choice(list(parent)) if isinstance(parent, dict) else rng.randrange(len(parent))
    if parent is not holder and rng.random() < 0.25:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return holder[0]


def spoil_file(rng, name, data):
    """Returns a file's bytes, spoiled. Half of the time it stays valid in its container, to get past that check."""
    if rng.random() < 0.5:
        return spoil_bytes(rng, data)
    if name.endswith(".gz"):
        return gzip.compress(spoil_bytes(rng, gzip.decompress(data)), mtime=0)
    if name.endswith(".json"):
        return json.dumps(spoil_value(rng, json.loads(data))).encode()
    if name.endswith(".jsonl"):
        rows = list(map(json.loads, data.splitlines()))
        at = rng.randrange(len(rows))
        rows[at] = spoil_value(rng, rows[at])
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if name.endswith(".parquet"):
        return _spoil_table(rng, data)
    if data.startswith(b"\x93NUMPY"):
        np.save(sink := io.BytesIO(), _spoil_array(rng, np.load(io.BytesIO(data))))
        return sink.getvalue()
    return spoil_bytes(rng, data)


def _spoil_table(rng, data):
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    name = rng.choice(table.column_names)
    others, type = table.drop_columns(name), rng.choice(COLUMN_TYPES)
    ways = [
        lambda: others,
        lambda: table.slice(0, rng.randrange(2)),
        lambda: table.append_column(name, table[name]),
        lambda: others.append_column(name, table[name].cast(rng.choice([pa.list_, pa.large_list])(type), safe=False)),
        lambda: others.append_column(name, pa.array([rng.choice(ODD_VALUES)] * len(table))),
        lambda: others.append_column(name, pa.array(spoil_value(rng, table[name].to_pylist()))),
    ]
    try:
        pq.write_table(rng.choice(ways)(), sink := io.BytesIO(), row_group_size=2)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):  # Parquet can't hold that
        return data
    return sink.getvalue()


def _spoil_array(rng, array):
    field = rng.choice(array.dtype.names)
    if rng.random() < 0.3:
        return rng.choice([array[:0], array[:-1], array[::-1], array[None], array[0], array[field], np.tile(array, 2)])
    array[field][rng.randrange(len(array))] = np.uint64(rng.choice(EDGES)).astype(array.dtype[field])
    return array
