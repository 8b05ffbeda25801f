"""Keeping users' text as text in the languages that it is written into."""

# Text that a spreadsheet would run as a formula starts so.
FORMULA = r"^(\s*[=+\-@]|[\t\r])"
