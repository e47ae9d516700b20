"""Fill in the templates. All text is escaped, and only the filters here make markup."""

import json
import re
import secrets
import time
import uuid
from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from hibernate.console import access
from hibernate.console.pages import wording
from hibernate.console.problems import Problem
from hibernate.storage.records.history import RecordedHistory
from hibernate.text import counted, format_duration

_ONE_LINE, _MOST_CHARACTERS = 100, 20_000
_ROUNDING_UP = 1.01  # So that a timer which was just set for 3 days is not shown as 2.
_TOKEN = re.compile(r"&lt;(?:[A-Z][A-Z0-9_]*|withheld(?:: [\w -]{1,48} text)?)&gt;")
# Controls, lone surrogates, and the marks that reorder text, with which 0091 could pass for 1900.
_UNSEEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _visible(value: object) -> object:
    if value is None:
        return ""
    if not isinstance(value, str) or not _UNSEEN.search(value):
        return value
    return type(value)(_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], str(value)))


def _marked(text: object) -> Markup:
    """Return a text with the tokens of redaction set off."""
    text = "" if text is None else str(text)
    rest = f"… ({len(text):,} characters in all)" * (len(text) > _MOST_CHARACTERS)
    return Markup(
        _TOKEN.sub(r'<span class="token">\g<0></span>', str(escape(text[:_MOST_CHARACTERS] + rest)))
    )


def _without_histories(value: Any) -> Any:
    if isinstance(value, RecordedHistory):
        return f"<History of {counted(value.length, 'entry', 'entries')}>"
    if isinstance(value, dict):
        return {key: _without_histories(item) for key, item in value.items()}
    return list(map(_without_histories, value)) if isinstance(value, list) else value


def _value(value: Any) -> Markup:
    """Return a value as JSON: on one line or, if it is long, folded."""
    shown = _without_histories(value)
    line = shown if isinstance(value, RecordedHistory) else json.dumps(shown, ensure_ascii=False)
    if len(line) <= _ONE_LINE:
        return Markup("<code>{}</code>").format(_marked(line))
    whole = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False, indent=2)
    folded = Markup('<details class="value"><summary><code>{}…</code></summary><pre>{}</pre></details>')
    return folded.format(_marked(line[:_ONE_LINE]), _marked(whole))


def _source(text: object) -> Markup:
    return Markup(re.sub(r"\b(await|async with|async for)\b", r"<b>\1</b>", str(_marked(text))))


def _moment(iso: str | None, form: str | None = None) -> Markup:
    """Return a time in the format `form` or, with none, as how far it is from now."""
    if not iso:
        return Markup()
    at = datetime.fromisoformat(iso).astimezone(UTC)
    ahead = at.timestamp() - time.time()
    relative = (
        f"in {format_duration(ahead * _ROUNDING_UP)}" if ahead > 1 else f"{format_duration(-ahead)} ago"
    )
    element = Markup('<time datetime="{}" title="{} UTC">{}</time>')
    return element.format(iso, f"{at:%Y-%m-%d %H:%M:%S}", f"{at:{form}}" if form else relative)


def _milliseconds(count: float) -> str:
    return (
        f"{count:.0f} ms"
        if count < 1000
        else f"{count / 1000:.1f} s"
        if count < 120_000
        else format_duration(count / 1000)
    )


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("hibernate.console.pages"),
    autoescape=True,
    auto_reload=False,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    marked=_marked,
    value=_value,
    source=_source,
    moment=_moment,
    duration=format_duration,
    milliseconds=_milliseconds,
    number="{:,}".format,
    file_name=lambda path: str(path).rpartition("/")[2],
    words=lambda name: str(name).replace("_", " "),
)
_templates.globals.update(
    counted=counted, nonce=secrets.token_hex, new_id=uuid.uuid4, access=access, wording=wording
)


def page(request: Request, template: str, /, **values: Any) -> HTMLResponse:
    """Return a page. One that answers a GET updates itself, unless `live` is false."""
    visit = getattr(request.state, "visit", None)
    shared = {
        "me": visit and visit.caller,
        "outage": visit and visit.outage,
        "csrf": getattr(request.state, "form_token", ""),
        "path": request.scope["path"],
        "live": request.method == "GET",
        "notice": wording.NOTICES.get(request.query_params.get("done", "")),
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(shared | values))


def problem_page(request: Request, problem: Problem) -> HTMLResponse:
    if problem.status == 401:
        path = request.scope["path"] if request.method == "GET" else "/"
        query = request.scope["query_string"].decode("latin-1") if request.method == "GET" else ""
        back = f"{path}?{query}".removesuffix("?") if not path.startswith("/login") else "/"
        response = page(request, "login", problem=problem, back=back, live=False)
    else:  # In an outage it goes on asking, so that the page comes back by itself.
        is_live = problem.status == 503 and request.method == "GET"
        response = page(request, "problem", problem=problem, live=is_live, notice=None)
    response.status_code = problem.status
    response.headers.update(problem.headers)
    return response
