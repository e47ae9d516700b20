"""Tools for agents with many tasks. `note` is plain code, so a line that runs twice shows in `LINES`."""

import hibernate

DAY = 86400
LINES, MADE = [], []
note = LINES.append


@hibernate.tool
async def ship(what):
    MADE.append(what)
    return what


@hibernate.tool(effect="read")
async def echo(value):
    return value
