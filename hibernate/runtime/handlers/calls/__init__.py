"""The parts of a tool call. `tool_call.py` puts them together."""
