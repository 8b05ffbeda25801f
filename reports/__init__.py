"""The reports: HTML pages with charts that need no network, and digests for mail and alerts.

Start reading at `publish`, which writes a report's files. `render` builds those files: the modules
in `sections` read the tables through a `view.View`, and the Jinja files in `templates` hold most of
the report's sentences. `lookup` has the pages of single nodes, jobs and users, and `clusters` the
overview of several sites. `plots` writes the chart pages of the trade-off and control commands.
"""
