"""Import, edit, share and delete datasets."""
