"""Fingerprints: an output is stale when that of its inputs, settings and step version differs."""

import hashlib

import polars as pl
from pydantic_core import to_json


def fingerprint(*inputs: object) -> str:
    """A digest of anything that JSON can hold, settings and dates included."""
    return hashlib.sha256(to_json(inputs)).hexdigest()[:24]


def of_rows(frame: pl.DataFrame) -> str:
    """A digest of a small table's content, for when its inputs change more often than it does."""
    return fingerprint(frame.write_json())


def of_many_rows(frame: pl.DataFrame) -> str:
    """Twenty times as fast, and blind to order. A new Polars may change it, which costs a redo."""
    return fingerprint(len(frame), frame.hash_rows().sum())
