"""The API's routes for many agents, and for schedules, nightly rules and erasure."""

import dataclasses
from typing import Annotated

from fastapi import Query, Response

from hibernate.client.listing import CURSOR, to_filter
from hibernate.console.access import ADMINS, OPERATORS, VIEWERS
from hibernate.console.api import answers
from hibernate.console.api.answers import gives
from hibernate.console.api.route import DedupeKey, Limit, Reveal, Segment, new_router
from hibernate.console.problems import Json
from hibernate.console.routing import Visiting, allow
from hibernate.console.service import fleet, schedules
from hibernate.console.service.actions import Bulk
from hibernate.console.service.erasure import Erase
from hibernate.storage.sleep_sites import SITE_DIGEST

router = new_router()

Text = Annotated[str | None, Query(min_length=1, max_length=1024)]
Age = Annotated[str | None, Query(description="Such as 15m or 7d.")]


@router.get("/agents", openapi_extra=allow(VIEWERS), responses=gives(answers.Listing))
def list_agents(
    visit: Visiting,
    state: Text = None,
    agent: Text = None,
    tag: Annotated[list[str] | None, Query(description="KEY=VALUE. Repeat for more.")] = None,
    older_than: Age = None,
    newer_than: Age = None,
    reason: Text = None,
    site: Annotated[str | None, Query(pattern=SITE_DIGEST, description="An await, from /stats.")] = None,
    after: Annotated[str | None, Query(pattern=CURSOR, description="The last page's `next`.")] = None,
    limit: Limit = 100,
    reveal: Reveal = False,
) -> Response:
    """List agents, threads and sessions, newest first, as `hibernate ls` does."""
    wanted = dataclasses.replace(to_filter(state, agent, tag, older_than, newer_than, reason), site=site)
    return Json(fleet.list_agents(visit, wanted, after, limit, reveal=reveal))


@router.get("/stats", openapi_extra=allow(VIEWERS))
def stats(visit: Visiting) -> Response:
    """Read what `hibernate stats` shows, and how many agents sleep at each await."""
    return Json(fleet.overview(visit))


@router.get("/inbox", openapi_extra=allow(VIEWERS))
def inbox(visit: Visiting, limit: Limit = 100) -> Response:
    """List the approvals, escalations, unknown outcomes and other stops that wait for a person."""
    return Json(fleet.inbox(visit, limit))


@router.post("/bulk", openapi_extra=allow(OPERATORS), responses=gives(answers.Outcomes))
def bulk(visit: Visiting, body: Bulk, key: DedupeKey = None) -> Response:
    """Signal, wake, pause, resume, cancel or retry the agents with these refs."""
    if key and body.action == "signal":
        body.options.setdefault("dedupe_key", key)
    return Json(body.apply(visit))


@router.get("/schedules", openapi_extra=allow(VIEWERS))
def list_schedules(visit: Visiting) -> Response:
    """List the schedules."""
    return Json({"schedules": schedules.schedules(visit)})


@router.post("/schedules", openapi_extra=allow(OPERATORS))
def add_schedule(visit: Visiting, body: schedules.NewSchedule) -> Response:
    """Add a schedule, or replace the one with its id."""
    return Json(body.apply(visit))


@router.post("/schedules/{id}/{action}", openapi_extra=allow(OPERATORS), status_code=202)
def change_schedule(
    visit: Visiting, id: Segment, action: schedules.Change, key: DedupeKey = None
) -> Response:
    """Pause, resume, trigger or remove a schedule."""
    schedules.change(visit, id, action, dedupe_key=key)
    return Json({"action": action}, 202)


@router.get("/nightly", openapi_extra=allow(VIEWERS))
def list_nightly(visit: Visiting, reveal: Reveal = False) -> Response:
    """List the nightly rules."""
    return Json({"rules": schedules.rules(visit, reveal=reveal)})


@router.post("/nightly", openapi_extra=allow(OPERATORS))
def add_nightly(visit: Visiting, body: schedules.NewRule) -> Response:
    """Keep matching agents asleep each day between two times."""
    return Json(body.apply(visit))


@router.delete("/nightly/{id}", openapi_extra=allow(OPERATORS))
def remove_nightly(visit: Visiting, id: Segment) -> Response:
    """Remove a nightly rule."""
    schedules.drop_rule(visit, id)
    return Json({"removed": id})


@router.post("/erasures", openapi_extra=allow(ADMINS), responses=gives(answers.ErasureReport))
def erase(visit: Visiting, body: Erase) -> Response:
    """List what an erasure would destroy. Send the same body with the answer's `plan` to destroy it."""
    return Json(body.apply(visit))
