"""The parts of the ADK adapter: its session service, and the hooks that `run_turn` needs."""
