"""The encoder for a few rows, where a call for each column would cost far more than the work.

It reads the cells that have a plain form itself, and hands any column with another cell to the features' own `parse`.
So it never refuses a cell, and a new kind of column works without it.
"""
