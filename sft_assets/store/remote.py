"""File systems named by URL."""

import math
from pathlib import Path
from typing import Any

from sft_assets.core.url_secrets import fail_without_secrets, public_url

# S3 takes an object in at most so many parts, of up to 5 GiB. s3fs makes them 50 MiB, which is enough for 488 GiB.
MOST_PARTS = 10_000
USUAL_PART_BYTES = 50 << 20
_UPLOAD_BUFFER_BYTES = 1 << 30


def filesystem(url: str) -> tuple[Any, str]:
    """Returns the fsspec file system of a URL, and the path within it."""
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url)
    except ImportError as error:
        fix = "Install it with `pip install 'sft-assets[s3]'`." if url.startswith("s3") else str(error)
        fail_without_secrets(f"{url} needs a package that is missing. {fix}", url)
    except ValueError as error:
        # The message can quote a part of a password, such as the one that it took for a port.
        cause = f": {error}" if public_url(url) == url else ", or its password needs escaping."
        fail_without_secrets(f"{url} is not a URL that fsspec knows{cause}", url)
    except Exception as error:  # some connect at once, each with errors of its own
        fail_without_secrets(f"can't connect to {url}: {type(error).__name__}: {error}", url)
    return system, path


def upload_object(system: Any, path: Path, target: str) -> None:
    """Uploads a file of any size that the store takes."""
    if part := _large_part_bytes(system, path.stat().st_size):
        # s3fs holds each part that is on its way in memory.
        system.put_file(str(path), target, chunksize=part, max_concurrency=max(_UPLOAD_BUFFER_BYTES // part, 1))
    else:
        system.put_file(str(path), target)


def copy_object(system: Any, source: str, target: str, size: int) -> None:
    """Copies an object of any size within the store."""
    if part := _large_part_bytes(system, size):
        system.cp_file(source, target, block=part)
    else:
        system.cp_file(source, target)


def _large_part_bytes(system: Any, size: int) -> int | None:
    """Returns the size of an object's parts, if it is on S3 and parts of the usual size would be too many."""
    part = math.ceil(size / MOST_PARTS)
    return part if "s3" in system.protocol and part > USUAL_PART_BYTES else None
