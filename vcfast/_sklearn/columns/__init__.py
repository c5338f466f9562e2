"""`ColumnMap`, and how one is learned."""
