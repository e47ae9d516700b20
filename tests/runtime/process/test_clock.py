"""A worker's estimate of Redis's clock."""

from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.runtime.process.clock import Clock

spans = st.floats(0, 0.005) | st.floats(0, 3)
rounds = st.lists(st.tuples(spans, spans, spans, st.sampled_from([0, 0, 3600])), min_size=1, max_size=20)


@settings(derandomize=True, database=None, deadline=None)
@given(rounds)
def test_redis_lies_between_the_estimates_and_the_lower_never_goes_back(rounds):
    steady, suspended, clock, last = 100.0, 0, Clock(), 0
    machine = SimpleNamespace(monotonic=lambda: steady, time=lambda: steady + suspended + 5)

    def redis_ms():
        return (1_800_000_000 + steady + suspended) * 1000

    with patch("hibernate.runtime.process.clock.time", machine):
        for way_there, way_back, idle, asleep in rounds:
            asked_at, steady = steady, steady + way_there
            answer, steady = int(redis_ms()), steady + way_back
            clock.observe(answer, asked_at=asked_at)
            steady, suspended = steady + idle, suspended + asleep
            assert max(last, answer - 1) <= clock.now_ms() <= redis_ms() + 0.01
            assert redis_ms() <= (clock.at_most_ms() or redis_ms())
            last = clock.now_ms()


def test_an_answer_from_before_a_jump_that_arrives_after_a_newer_one_does_not_set_it_back():
    clock, machine = Clock(), SimpleNamespace(monotonic=lambda: 100.0, time=lambda: 5.0)
    with patch("hibernate.runtime.process.clock.time", machine):
        clock.observe(3_601_000, asked_at=99.99)
        clock.observe(1000, asked_at=99.98)
        assert clock.now_ms() == 3_601_000
        clock.observe(2000, asked_at=100.0)  # Now it really has gone back.
        assert clock.now_ms() == 2000
