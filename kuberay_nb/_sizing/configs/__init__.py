"""Reads a Hugging Face `config.json`: each key is understood, harmless, or a reason to refuse."""
