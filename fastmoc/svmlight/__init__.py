"""The svmlight reader. docs/svmlight.md gives the format.

`text` turns files into chunks of lines, `parsing` turns those into arrays, `scan` settles what
holds for all the rows, and `reader` makes the passes. `weights` spots XGBoost's label:weight.
"""
