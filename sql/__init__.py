"""Named queries. Each file is also a view; its first line says what it answers."""
