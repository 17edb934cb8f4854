"""The confusion matrix and what derives from it."""
