"""Tasks from other benchmarks, with their verifiers."""
