"""Ways to spoil a file, and to keep a root as it was."""

import os
import re
import shutil


def flip(data, rng):
    # A digit is the worst place in a record, which then is still valid JSON.
    digits = [found.start() for found in re.finditer(rb"\d", data)] if data.startswith(b"{") else []
    at, bit = (
        (rng.choice(digits), 1) if digits and rng.random() < 0.5 else (rng.randrange(len(data)), 1 << rng.randrange(8))
    )
    return data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]


DAMAGES = {"flip": flip, "cut": lambda data, rng: data[: rng.randrange(len(data))], "delete": None}


def damage(path, how, rng):
    if DAMAGES[how] is None:
        return path.unlink()
    stat = path.stat()
    path.write_bytes(damaged := DAMAGES[how](path.read_bytes(), rng))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return damaged


def copy_with_links(source, target):
    copies = {}

    def copy_file(old, new):
        first = copies.setdefault(os.stat(old).st_ino, new)  # noqa: PTH116
        return shutil.copy2(old, new) if first == new else os.link(first, new)

    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=copy_file)
