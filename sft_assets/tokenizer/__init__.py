"""The frozen tokenizer, and the engines that encode with it."""
