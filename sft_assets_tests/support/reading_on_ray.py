"""Has a Ray task read a gated Hub file and an S3 object, with credentials that only this process has."""

import os
from pathlib import Path

from sft_assets.workers.ray import RayTasks

AWS_SECRET = "standinawssecret"


def read(place):
    from sft_assets.sources.files import DataFile, HubPlace

    commit, url = place
    on_hub = DataFile("a.txt", "a.txt", 3, "", hub=HubPlace("org/data", commit))
    with on_hub.open() as first, DataFile("b.txt", url, 3, "").open() as second:
        return first.read() + second.read()


if __name__ == "__main__":
    from moto.server import ThreadedMotoServer

    from sft_assets_tests.support import reading_on_ray
    from sft_assets_tests.support.hub import TOKEN, StandInHub

    home, hub, s3 = Path.home(), StandInHub(), ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    profile = f"[team]\naws_access_key_id = id\naws_secret_access_key = {AWS_SECRET}\n"
    for name, text in {".cache/huggingface/token": TOKEN, ".aws/credentials": profile}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    os.environ |= {
        "HF_ENDPOINT": hub.url,
        "AWS_PROFILE": "team",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3.get_host_and_port()[1]}",
    }
    import s3fs

    s3fs.S3FileSystem().mkdir("bucket")
    s3fs.S3FileSystem().pipe("bucket/b.txt", b"pot")
    commit = hub.push("org/data", {"a.txt": "tea"}, gated=True)
    print(*RayTasks().map(reading_on_ray.read, [(commit, "s3://bucket/b.txt")]))
