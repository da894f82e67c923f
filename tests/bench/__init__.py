"""Benchmarks of floefs against its peers. tests/bench/run starts them."""
