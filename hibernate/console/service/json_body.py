"""Parse the JSON of a request's body or of a form's field."""

from typing import Any

from hibernate.console.problems import Problem
from hibernate.errors import BadArgument
from hibernate.json_text import parse_json
from hibernate.snapshot.redaction_policy import redact_without_vault

MOST_DEPTH = 50  # Redaction withholds what is much deeper.


def parse_body(data: bytes | str, what: str) -> Any:
    """Return the value of strict JSON, or raise a 400. `what` names the text in that."""
    try:
        value = parse_json(data if isinstance(data, str) else data.decode("utf-8-sig"), what)
    except UnicodeDecodeError:
        raise Problem(400, f"{what} is not UTF-8.") from None
    except BadArgument as error:
        raise Problem(400, redact_without_vault(str(error).partition(" With --jsonl")[0])) from None
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        if not (containers := [one for one in level if isinstance(one, dict | list)]):
            return value
        level = [item for one in containers for item in (one.values() if isinstance(one, dict) else one)]
    raise Problem(400, f"{what} is nested more than {MOST_DEPTH} deep.")
