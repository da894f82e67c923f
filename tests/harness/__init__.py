"""What the system tests and benchmarks share: servers, a driver, writers and readers."""
