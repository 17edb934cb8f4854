"""Labelling in the browser. Start reading at `label.py`, and for the page itself at `page/js/main.js`."""
