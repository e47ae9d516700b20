"""Adapters for other frameworks, each behind an extra of its own. The core imports none of them.

The public modules are the adapters. They work in one of two ways:

- Pydantic AI and the OpenAI Agents SDK save nothing, so a wake replays their runs from the journal. Start at
  `_steps.py`, which makes their calls boundaries, and `_runs.py`, which recognises a run on a replay.
- LangGraph and ADK save their own progress, in the logs of `_log/`, so a wake resumes their runs. Start at
  `_saved_runs.py`. Their own parts are in `_langgraph/` and `_adk/`.
"""
