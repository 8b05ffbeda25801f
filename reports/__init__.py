"""The report: Altair charts in one page that needs no network."""
