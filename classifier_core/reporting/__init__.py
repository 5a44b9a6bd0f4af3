"""Presentation of results: the report schema, figures, tables, sentences and HTML."""
