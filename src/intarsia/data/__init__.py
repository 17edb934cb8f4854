"""Datasets in every format, and the images and masks in them."""
