from sft_assets_tests.support.s3 import s3  # noqa: F401
