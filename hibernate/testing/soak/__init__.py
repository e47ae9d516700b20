"""`hibernate soak`: weeks of agents on real servers, under faults, judged by outside evidence.

Read `soaking.py` first, and then `run.py`, which drives one run, and `verdict.py`, which judges two.
"""
