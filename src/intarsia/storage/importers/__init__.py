"""Other projects' checkpoints as our models. Start reading at `convert.py`. Only `cache.py` and `sources.py` load
without torch."""
