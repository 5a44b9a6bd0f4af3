"""Create, load, approve, transfer and delete model versions."""
