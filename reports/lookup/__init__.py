"""The lookup of one node, GPU, rack, job or user, by `coldaisle show` and in the report's pages.

A module for each kind, such as `nodes`, works out the figures as a few tables. A TOML file for each
says how to word and arrange them: start at `layout`. Two small programs follow that file, so they
agree: `text` for the terminal, and `templates/lookup.js` in the browser, which gets its tables from
the files that `data_files` writes.
"""

import polars as pl

# The tables about one or many nodes, jobs or users, by the names that the layout uses. The table
# `facts` has one row for each of them.
Story = dict[str, pl.DataFrame]
