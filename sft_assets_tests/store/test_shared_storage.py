"""What NFS and S3 need at size. Neither is here, so the tests look at what is asked of the system."""

import fcntl
import io
import random
from types import SimpleNamespace

import numpy as np
import pytest
import s3fs

from sft_assets.core.array_files import write_at
from sft_assets.stages import source_job
from sft_assets.store.remote import copy_object, upload_object
from sft_assets_tests.support.chats import numbered_chats

MIB, TIB = 1 << 20, 1 << 40


def test_a_write_locks_its_own_bytes_first_and_no_others(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(b"........")
    locks, lock = [], fcntl.lockf

    def noting(file, kind, length, start):
        locks.append((kind, start, length, path.read_bytes()))
        lock(file, kind, length, start)

    monkeypatch.setattr(fcntl, "lockf", noting)
    write_at(path, 3, np.frombuffer(b"abcd", np.uint16))
    write_at(path, 0, np.empty(0, np.uint16))
    assert (locks, path.read_bytes()) == ([(fcntl.LOCK_EX, 3, 4, b"........")], b"...abcd.")


def test_a_file_system_without_locks_is_written_all_the_same(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise io.UnsupportedOperation

    monkeypatch.setattr(fcntl, "lockf", refuse)
    (path := tmp_path / "a").write_bytes(b"..")
    write_at(path, 1, np.frombuffer(b"a", np.uint8))
    assert path.read_bytes() == b".a"


def test_a_disk_that_remembers_a_miss_loses_no_shard(space, small_units, monkeypatch):
    missed, load = set(), source_job.load_record

    def as_on_nfs(path, kind):
        record = None if path in missed else load(path, kind)
        if record is None and path.name != "units.json":  # the driver writes that one itself
            missed.add(path)
        return record

    monkeypatch.setattr(source_job, "load_record", as_on_nfs)
    space.source("s", numbered_chats(50))
    assert space.build().rows() == [("s", row) for row in range(1, 51)]
    assert len(missed) == len(space.shards()) > 1


def test_an_object_is_uploaded_and_copied_in_no_more_parts_than_s3_takes(s3, tmp_path, monkeypatch):
    system, bucket = s3
    monkeypatch.setattr("sft_assets.store.remote.MOST_PARTS", 2)
    monkeypatch.setattr("sft_assets.store.remote.USUAL_PART_BYTES", 5 * MIB)
    monkeypatch.setattr(s3fs.core, "MANAGED_COPY_THRESHOLD", 5 * MIB)
    (path := tmp_path / "a").write_bytes(data := random.Random(0).randbytes(12 * MIB))
    upload_object(system, path, f"{bucket}/a")
    copy_object(system, f"{bucket}/a", f"{bucket}/b", len(data))
    # The ETag of an object in parts ends with their number.
    assert [system.info(f"{bucket}/{name}")["ETag"][-3:] for name in "ab"] == ['-2"', '-2"']
    assert system.cat(f"{bucket}/b") == data


@pytest.mark.parametrize(
    ("size", "options"),
    [(500_000 * MIB, {}), (TIB, {"block": 109_951_163}), (50_000 << 30, {"block": 5 << 30})],
    ids=["488 GiB", "1 TiB", "48.8 TiB"],
)
def test_parts_grow_only_where_they_must_and_stay_within_5_gib(size, options):
    asked = []
    copy_object(
        SimpleNamespace(protocol=("s3", "s3a"), cp_file=lambda *_, **given: asked.append(given)), "a", "b", size
    )
    assert asked == [options]
