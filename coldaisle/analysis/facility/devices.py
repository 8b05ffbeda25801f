"""Which rack or loop a PDU or a CDU belongs to, as far as their names tell."""

import re
from collections import defaultdict
from collections.abc import Iterable

_Words = tuple[str, ...]
_SYNONYMS = {"rack": "r", "cabinet": "r", "cab": "r", "loop": "l"}


def names_in(labels: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Return the name that each label holds, such as `R01` for `pdu-rack1-a`, if just one fits.

    Case, punctuation and leading zeros do not matter. The longest name wins, and then the first.
    """
    spelled: dict[_Words, set[str]] = defaultdict(set)
    for name in names:
        words = _words(name)
        spelled[words].add(name)
        if words and words[0].isdecimal():
            spelled["r", *words].add(name)
    found = {}
    for label in labels:
        words = _words(label)
        runs = (
            words[start : start + length]
            for length in range(len(words), 0, -1)
            for start in range(len(words) - length + 1)
        )
        if len(best := next((spelled[run] for run in runs if run in spelled), set())) == 1:
            [found[label]] = best
    return found


def _words(name: str) -> _Words:
    found = re.findall(r"pdu|cdu|\d+|(?:(?!pdu|cdu)[^\W\d_])+", name[:200].lower())
    return tuple(_SYNONYMS.get(word, word.lstrip("0") or "0") for word in found)
