"""The placement tables that schedulers are given."""
