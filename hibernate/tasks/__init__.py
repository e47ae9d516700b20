"""Everything that relies on asyncio's internals: an agent's tasks, their timers and their cancellation."""
