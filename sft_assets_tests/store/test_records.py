import json

import pytest

from sft_assets.store.atomic import load_record, save_record
from sft_assets.store.records import decode_record, encode_record
from sft_assets.store.seals import Seal


@pytest.mark.parametrize("record", [Seal(10, 20, "a0"), 12, [1, 2], {}], ids=repr)
def test_no_flip_or_cut_of_a_record_is_read(record):
    data = encode_record(record)
    assert decode_record(data, type(record)) == record
    flips = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for at in range(len(data)) for bit in range(8)]
    for damaged in [*flips, *(data[:length] for length in range(len(data)))]:
        with pytest.raises(ValueError):
            decode_record(damaged, type(record))


def test_a_record_is_plain_json_with_one_more_key():
    members = json.loads(encode_record(Seal(1, 2, "ab")))
    assert list(members) == ["size", "modified_ns", "xxh128", "checksum"]


def test_a_record_without_a_checksum_opens_and_a_damaged_one_is_named_once(tmp_path, caplog):
    path = tmp_path / "units.json"
    path.write_text("12\n")
    assert load_record(path, int) == 12
    save_record(path, 12)
    path.write_bytes(path.read_bytes().replace(b": 12", b": 13"))
    assert (load_record(path, int), load_record(path, int)) == (None, None)
    assert caplog.messages == [f"{path} was damaged on disk, and is not used."]
