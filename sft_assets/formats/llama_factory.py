"""The folder that LLaMA-Factory loads as its `tokenized_path`, with the columns that its own processors make."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from sft_assets.core.batch import Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, offsets_of, positions_in
from sft_assets.core.rules import DEFAULT_MAX_LENGTH, Rules
from sft_assets.formats.base import BaseReader, ShardedWriter
from sft_assets.formats.integer_lists import integer_lists
from sft_assets.formats.parquet import IGNORED
from sft_assets.formats.parquet_shards import list_array
from sft_assets.formats.saved_dataset import SavedSplit, describe_split, split_folder, write_shard
from sft_assets.published.example_index import ExampleIndex
