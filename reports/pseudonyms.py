"""The pseudonyms that stand for user names, if the site asks for them."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

# The columns in which a user's name may appear inside other text.
_FREE_TEXT = ("job_name", "app", "account", "subject", "message", "text")


@dataclass(frozen=True)
class Pseudonyms:
    """Each user's pseudonym, by the real name. Without any, no text is changed."""

    by_name: dict[str, str]

    @classmethod
    def of(cls, jobs: pl.LazyFrame) -> Self:
        """Number the users in the order of their first jobs.

        The numbers stay the same from night to night. They are not derived from the names, so
        nobody can confirm a pseudonym by guessing a name.
        """
        users = (
            jobs.drop_nulls("user_name")
            .group_by("user_name")
            .agg(first=pl.coalesce("submit_time", "start_time").min(), job=pl.min("job_id"))
            .sort("first", "job", "user_name", nulls_last=True)
            .collect()
        )
        return cls({name: f"anon-{n}" for n, name in enumerate(users["user_name"], 1)})

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Replace the user names in `user_name` and in the columns of free text."""
        names = [name for name in ("user_name", *_FREE_TEXT) if name in rows and self.by_name]
        return rows.with_columns(pl.col(name).replace(self._changes(rows[name])) for name in names)

    def _changes(self, texts: pl.Series) -> dict[str, str]:
        """Return the new form of each text that may hold a name."""
        known, texts = self.by_name, texts.drop_nulls().unique()
        return {
            text: known.get(text) or self._pattern.sub(lambda name: known[name[0]], text)
            for text in texts.filter(texts.str.contains_any(list(known)))
        }

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Return a pattern that finds user names in text, trying the longest names first.

        A match must not touch another letter. Names that are only digits are not searched for.
        """
        words = sorted((n for n in self.by_name if n and not n.isdecimal()), key=len, reverse=True)
        return re.compile(
            rf"(?<![A-Za-z])(?:{'|'.join(map(re.escape, words)) or '(?!)'})(?![A-Za-z])"
        )
