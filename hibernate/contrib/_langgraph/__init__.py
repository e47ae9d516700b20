"""The parts of the LangGraph adapter: its checkpoint saver, and the hooks that `run_graph` needs."""
