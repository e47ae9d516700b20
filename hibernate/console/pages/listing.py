"""The list of agents, with its filters, its search by id, and its actions on many.

A tag or a reason may be personal, so a URL has it only sealed, and a page shows it only redacted.
"""

import dataclasses
import re
from typing import Annotated, Any, get_args
from urllib.parse import urlencode

from fastapi import Query, Request, Response
from starlette.datastructures import QueryParams

from hibernate.client.display_names import names_to_show, row_to_json
from hibernate.client.list_row import read_row
from hibernate.client.listing import CURSOR, Filter, to_filter
from hibernate.client.nightly import redacted_tags
from hibernate.console.access import ADMINS, OPERATORS, VIEWERS
from hibernate.console.pages.actions import options_in
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import Form, Sent, go_to, new_router
from hibernate.console.routing import Visiting, allow, console_of
from hibernate.console.service import fleet
from hibernate.console.service.actions import MOST_AT_ONCE, ORDERS, Bulk
from hibernate.console.service.agent import Fields, find
from hibernate.console.service.visit import Visit
from hibernate.errors import BadArgument
from hibernate.model.manifest import State
from hibernate.model.stop_codes import StopCode
from hibernate.snapshot.redaction_policy import redact_without_vault
from hibernate.storage.sleep_sites import SITE_DIGEST
from hibernate.storage.stored_agent import is_ref
from hibernate.store.redis.index import STORED, Entry, place_of
from hibernate.text import to_tags

router = new_router()

_PAGE = 50
_PLAIN, _SEALED = ("state", "agent", "older_than", "newer_than", "site"), ("tag", "reason")
_OPTIONS = ("name", "value", "until", "force", "drop_signal", "same_run")


class _Filters:
    """The filters in a URL's query."""

    def __init__(self, request: Request, query: str) -> None:
        self._authentication = console_of(request).authentication
        self.pairs = [
            pair for pair in QueryParams(query).multi_items() if pair[0] in _PLAIN + _SEALED and pair[1]
        ]
        self.plain = {name: text for name, text in self.pairs if name in _PLAIN}

    @property
    def query(self) -> str:
        return urlencode(self.pairs)

    def wanted(self) -> Filter:
        tags, reasons = ([self._open(text) for name, text in self.pairs if name == kind] for kind in _SEALED)
        state, agent, older_than, newer_than, site = map(self.plain.get, _PLAIN)
        if site and not re.fullmatch(SITE_DIGEST, site):
            raise BadArgument("This link names no await. Choose one on the overview.")
        found = to_filter(state, agent, tags, older_than, newer_than, next(reversed(reasons), None))
        return dataclasses.replace(found, site=site)

    def chips(self) -> list[Fields]:
        """Return each filter that no field shows, with the query that lacks it."""
        return [
            {"text": self._describe(*pair), "without": urlencode([one for one in self.pairs if one != pair])}
            for pair in self.pairs
            if pair[0] in (*_SEALED, "site")
        ]

    def changed_by(self, form: Form) -> str:
        """Return the query with the fields of the form."""
        new = form.texts(*_SEALED)
        kept = [
            (name, text)
            for name, text in self.pairs
            if name in ("tag", "site") or name in {"reason"} - new.keys()
        ]
        sealed = [(name, self._authentication.seal(text, "filter")) for name, text in new.items()]
        return urlencode([*form.texts(*_PLAIN).items(), *kept, *sealed])

    def _open(self, sealed: str) -> str:
        if (text := self._authentication.open(sealed, "filter")) is None:
            raise BadArgument("This link's filter cannot be read, as after a change of keys. Set it again.")
        return text

    def _describe(self, name: str, text: str) -> str:
        if name == "tag":
            return "".join(
                f"tag {key}={value}" for key, value in redacted_tags(to_tags([self._open(text)])).items()
            )
        return "asleep at one await" if name == "site" else f"reason {redact_without_vault(self._open(text))}"


@router.get("/agents", openapi_extra=allow(VIEWERS))
def agents(
    request: Request, visit: Visiting, after: Annotated[str | None, Query(pattern=CURSOR)] = None
) -> Response:
    return _list(request, visit, _Filters(request, str(request.query_params)), after, reveal=False)


@router.post("/reveal", openapi_extra=allow(ADMINS))
def reveal(request: Request, visit: Visiting, form: Sent) -> Response:
    return _list(request, visit, _Filters(request, form.text("query") or ""), form.text("after"), reveal=True)


def _list(request: Request, visit: Visit, filters: _Filters, after: str | None, *, reveal: bool) -> Response:
    found = fleet.list_agents(visit, filters.wanted(), after, _PAGE, reveal=reveal)
    choices = {"states": [*get_args(State), STORED], "codes": list(StopCode)}
    return page(request, "agents", found=found, filters=filters, after=after, revealed=reveal, **choices)


@router.post("/filter", openapi_extra=allow(VIEWERS))
def set_filters(request: Request, form: Sent) -> Response:
    query = _Filters(request, form.text("query") or "").changed_by(form)
    _Filters(request, query).wanted()  # So that a mistake is shown beside the form.
    return go_to(f"/agents?{query}".removesuffix("?"))


@router.post("/find", openapi_extra=allow(VIEWERS))
def find_by_id(visit: Visiting, form: Sent) -> Response:
    return go_to(f"/agents/{find(visit, form.exact('id') or '').ref}")


@router.post("/bulk/preview", openapi_extra=allow(OPERATORS))
def preview(request: Request, visit: Visiting, form: Sent) -> Response:
    if (action := form.text("action")) not in ORDERS:
        raise BadArgument("Choose an action.")
    ORDERS[action].model_validate(options_in(form, action))
    as_of = visit.backend.cache.now_ms()
    found: dict[str, Any] = {"agents": _chosen(visit, form.all("ref")), "next": None, "as_of": as_of}
    if not form.flag("ref"):
        wanted = _Filters(request, form.text("query") or "").wanted()
        found = fleet.list_agents(visit, wanted, form.text("after"), MOST_AT_ONCE, with_logs=False)
    values = {"action": action, "options": form.texts(*_OPTIONS), "query": form.text("query") or ""}
    return page(request, "bulk", found=found, shown=options_in(form, action), **values)


def _chosen(visit: Visit, refs: list[str]) -> list[Fields]:
    entries = (visit.backend.cache.index.entry(ref) or Entry(place_of(0, ref)) for ref in refs if is_ref(ref))
    rows = visit.fleet.map(lambda entry: read_row(visit.fleet, entry), entries)
    return [
        row_to_json(row, names_to_show(visit.fleet, row)) for row in rows if visit.caller.reaches(row.agent)
    ]


@router.post("/bulk", openapi_extra=allow(OPERATORS))
def bulk(request: Request, visit: Visiting, form: Sent) -> Response:
    if (action := form.text("action")) not in ORDERS:
        raise BadArgument("Choose an action.")
    fields = {
        "action": action,
        "refs": (form.text("refs") or "").split(),
        "options": options_in(form, action),
        "as_of": int(text) if (text := form.text("as_of") or "").isdecimal() and len(text) < 20 else None,
    }
    outcomes = Bulk.model_validate(fields).apply(visit)
    kept = {"action": action, "options": form.texts(*_OPTIONS), "query": form.text("query") or ""}
    return page(request, "bulk", outcomes=outcomes, done=ORDERS[action].done, after=form.text("next"), **kept)
