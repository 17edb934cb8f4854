"""The networks of other projects, which exist here so that their checkpoints can be run and fine-tuned."""
