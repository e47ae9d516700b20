import subprocess
import sys

PROGRAM = """
import gc, os, random, threading, time
from hibernate.testing.runner import Runner, _is_debugging

def deep(depth):
    return deep(depth - 1) if depth else time.sleep(0.0001)

def work():
    while True:
        for depth in (400, 3, 90):
            deep(depth)

rng, runner, main = random.Random(0), Runner(), threading.get_ident()
runner.begin(work)
gc.callbacks.append(lambda *_: threading.get_ident() == main and time.sleep(0.0003))
end = time.time() + 3
while time.time() < end:
    gc.set_threshold(rng.randrange(1, 20))
    _is_debugging()
os._exit(0)
"""


def test_looking_at_a_busy_agent_during_a_collection_does_not_crash_python():
    assert subprocess.run([sys.executable, "-c", PROGRAM], timeout=120).returncode == 0
