"""Deliberate changes, such as a BIOS update: which there were, and what each did.

`changes` lists them, `readings` and `run_times` compare before with after, and `intervals` says
how sure that is. docs/changes.md explains the method.
"""
