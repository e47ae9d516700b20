"""The Lua scripts, one for each transition. Each is atomic, and safe to run again if its reply is lost.

`scripts.py` puts prelude.lua before each script, along with those of the shared files (indexing, waking,
leasing and popping) that it needs. prelude.lua describes an agent's fields.
"""
