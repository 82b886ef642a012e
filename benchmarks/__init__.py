"""The benchmark suite. See README.md."""
