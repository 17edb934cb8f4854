"""The labels that `intarsia label` saves. They lie in a folder of their own, and outrank the dataset's other labels.

`folder` knows the files, and `overlay` lays them over a dataset as it is read.
"""
