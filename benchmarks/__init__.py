"""Speed, memory and accuracy, compared with peer libraries. Run `python -m benchmarks`."""
