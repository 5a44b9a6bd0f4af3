"""The submission package: manuscript text, tables, figures and a checklist, for a journal."""
