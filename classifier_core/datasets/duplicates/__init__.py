"""Detection of exact and near-duplicate images."""
