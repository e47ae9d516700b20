"""Real servers and worker processes for the tests, the demo, the soak and the benchmarks.

Nothing here imports pytest.
"""
