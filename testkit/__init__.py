"""What tests, end-to-end tests and benchmarks share: builders, clusters and referees."""
