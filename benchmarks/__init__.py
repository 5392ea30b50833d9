"""Each module with a `measure(report)` is a benchmark. `python -m benchmarks [NAME...]` runs them."""
