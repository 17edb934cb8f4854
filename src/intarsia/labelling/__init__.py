"""Labelling in the browser: the server, its page, and the model that suggests."""
