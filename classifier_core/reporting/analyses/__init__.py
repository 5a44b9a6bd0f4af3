"""The tables, figures and sentences of the analyses."""
