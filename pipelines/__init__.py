"""Ways in: the Dagster definitions and the command line."""
