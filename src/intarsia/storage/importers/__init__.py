"""Other projects' checkpoints as our models. Start reading at `convert.py`.

`cache.py`, `sources.py` and `class_names.py` serve a checkpoint that was converted before, and so import no torch.
"""
