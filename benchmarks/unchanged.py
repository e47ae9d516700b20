"""What an effect costs beside a `read` step, for an agent with 0.5 MB of plain state that does not change."""

import pickle
import statistics
import time

import hibernate
from benchmarks.arena import Arena
from benchmarks.measures import Rows

_ROUNDS, _CALLS = 9, 5


@hibernate.tool(effect="read")
async def look() -> None:
    pass


@hibernate.tool
async def act() -> None:
    pass


@hibernate.agent
async def shop() -> tuple[dict[str, list[float]], int]:
    stock = {f"sku{n}": {"price": n, "stock": n % 7, "label": "blue widget"} for n in range(18_500)}
    await act()  # The first record reads all of it.
    times: dict[str, list[float]] = {"a read step": [], "an effect": []}
    for _ in range(_ROUNDS):
        for name, tool in zip(times, (look, act), strict=True):
            before = time.process_time()
            for _ in range(_CALLS):
                await tool()
            times[name].append(1000 * (time.process_time() - before) / _CALLS)
    return times, len(pickle.dumps(stock))


def unchanged(arena: Arena, scale: int) -> Rows:
    rows: Rows = {}
    for store in arena.each_store("unchanged"):
        times, size = hibernate.run(shop)
        rows["unchanged state, MB"] = {"hibernate": size / 1e6}
        for name, each in times.items():
            rows[f"{name} with unchanged state, {store}, CPU ms"] = {"hibernate": statistics.median(each)}
    return rows
