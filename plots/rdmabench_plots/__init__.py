"""Plots of rdmabench reports.

`report` reads, `series` groups, `charts` draws a panel, `figures` lays out a page, `output` saves.
A new kind of plot is a new entry in `charts.CHARTS`.
"""
