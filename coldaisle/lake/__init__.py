"""The Parquet store, and how rows get into it and out of it."""
