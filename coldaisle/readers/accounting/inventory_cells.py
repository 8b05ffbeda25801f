"""The forms in which people type a node's slot, cores, GPUs and memory, besides plain numbers.

Each function takes text in lower case. It gives null for text that could mean several things.
"""

import polars as pl

_TIMES = r"\s*[x\u00d7*]\s*"
_GB_PER_UNIT = {"m": 2**-10, "g": 1.0, "t": 2.0**10}


def _number(text: pl.Expr, pattern: str, group: int = 1) -> pl.Expr:
    return text.str.extract(pattern, group).str.replace(",", ".").cast(pl.Float64, strict=False)


def _slot(text: pl.Expr) -> pl.Expr:
    """Parse `U12`, `12U` or `slot 12`. A node that fills several, as in `13-14`, has the lowest."""
    unit = r"(?:r?u|slot)?\s*([0-9]+)\s*u?"
    pattern = rf"^{unit}(?:\s*(?:[-\u2013/+&]|to)\s*{unit})?$"
    return pl.min_horizontal(_number(text, pattern, 1), _number(text, pattern, 2))


def _cores(text: pl.Expr) -> pl.Expr:
    """Parse `48 cores`, or sockets times cores, as in `2x24`."""
    pattern = rf"^(?:([0-9]{{1,3}}){_TIMES})?([0-9]{{1,3}})[\s-]*(?:c|cores?|cpus?)?$"
    return _number(text, pattern, 1).fill_null(1) * _number(text, pattern, 2)


def _gpus(text: pl.Expr) -> pl.Expr:
    """Parse `4x A100`, `4 A100`, `A100 x4`, Slurm's `gpu:a100:4`, or `no`."""
    model = r"[a-z][^+,;&]*"
    return pl.coalesce(
        _number(text, rf"^([0-9]{{1,2}})(?:{_TIMES}(?:[^+,;&]*)|\s+{model})$"),
        _number(text, rf"^{model}(?:\s[x\u00d7*]\s*|:)([0-9]{{1,2}})$"),
        pl.when(text.is_in(["no", "none"])).then(0),
    )


def _memory_gb(text: pl.Expr) -> pl.Expr:
    """Parse `192GB`, `1.5 TB`, `256G DDR4`, or modules times their size, as in `12x16GB`."""
    pattern = (
        rf"^(?:([0-9]+){_TIMES})?([0-9]+(?:[.,][0-9]{{1,2}})?)\s*([mgt])(?:i?b)?(?:\s+[a-z][^+]*)?$"
    )
    scale = text.str.extract(pattern, 3).replace_strict(_GB_PER_UNIT, default=None)
    return _number(text, pattern, 1).fill_null(1) * _number(text, pattern, 2) * scale


def _kilowatts(text: pl.Expr) -> pl.Expr:
    """Parse `40 kW` or `17,3kW`."""
    return _number(text, r"^([0-9]+(?:[.,][0-9]{1,2})?)\s*kw$")


TYPED_FORMS = {
    "slot": _slot,
    "cores": _cores,
    "gpus": _gpus,
    "memory_gb": _memory_gb,
    "rack_limit_kw": _kilowatts,
}
