"""Start, summarise, compare, export and delete runs."""
