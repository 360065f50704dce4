"""A command's JSON document, from this process."""

import io
import json

from sft_assets.cli.document import write_document
from sft_assets.cli.main import app


class _Kept(io.StringIO):
    def close(self):
        pass


def answer(*arguments):
    document = app([*map(str, arguments), "--json"], standalone_mode=False)
    write_document(stream := _Kept(), document, None)
    return json.loads(stream.getvalue())
