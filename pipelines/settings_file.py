"""Writing coldaisle.toml, with every setting explained and its default commented out."""

import json
from collections.abc import Sequence

from coldaisle.settings import Section, Settings


def commented(settings: Settings, notes: Sequence[str]) -> str:
    """`notes` says what was found in each source."""
    sections = [_keys(settings, skip={"simulated"})]
    for number, (source, note) in enumerate(zip(settings.sources, notes, strict=True)):
        keys = _keys(source, explain=number == 0)
        sections.append(
            f"# Found: {note}. Each file's format is detected as it is read.\n[[sources]]\n{keys}"
        )
    if not settings.sources:
        sections.append('# [[sources]]\n# name = "sensors"\n# path = "/var/log/sensors"\n')
    sections.append(f"# {Settings.model_fields['sensors'].description}\n[sensors]\n")
    sections += [
        f"[{name}]\n{_keys(value)}" for name, value in settings if isinstance(value, Section)
    ]
    return "\n".join(sections)


def _keys(section: Section, skip: set[str] | None = None, *, explain: bool = True) -> str:
    stated, defaults = [], []
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if not field.description or isinstance(value, dict):
            continue
        comment = f"# {field.description}\n" if explain else ""
        text = json.dumps("" if value is None else value, ensure_ascii=False)
        if name in section.model_fields_set and value != ():
            stated.append(f"{comment}{name} = {text}\n")
        elif explain and name not in (skip or ()):
            defaults.append(f"{comment}# {name} = {text}\n")
    return "".join(stated + defaults)
