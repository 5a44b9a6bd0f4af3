"""Label tables: CSV and xlsx parsing, and the meaning of their columns."""
