"""The paper protocol's results section: its tables, figures and files."""
