from sft_assets.cli.main import main

main()
