load_from:
  - python_module: sft_assets.definitions
