"""Plots and an HTML page of rdmabench reports.

`collection` decides what to read and asks for a `history` of many reports. `report` reads,
`series` and `layout` group, `charts` propose plots, `selection` bounds them,
`figures` draws, `page` renders the HTML and `output` saves. The page's tables are rdmabench's own.
A new kind of plot is a module in `charts` and a line in `charts.CHARTS`.
"""
