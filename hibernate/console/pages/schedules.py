"""The page of schedules and nightly rules."""

from fastapi import Request, Response

from hibernate.console.access import ADMINS, OPERATORS, VIEWERS
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import Sent, go_to, new_router
from hibernate.console.routing import Visiting, allow
from hibernate.console.service import schedules

router = new_router()


@router.get("/schedules", openapi_extra=allow(VIEWERS))
def show(request: Request, visit: Visiting) -> Response:
    return page(request, "schedules", schedules=schedules.schedules(visit), rules=schedules.rules(visit))


@router.post("/nightly/reveal", openapi_extra=allow(ADMINS))
def reveal(request: Request, visit: Visiting) -> Response:
    rules = schedules.rules(visit, reveal=True)
    return page(request, "schedules", schedules=schedules.schedules(visit), rules=rules, revealed=True)


@router.post("/schedules", openapi_extra=allow(OPERATORS))
def add_schedule(visit: Visiting, form: Sent) -> Response:
    fields = form.texts("id", "agent", "cron", "tz", "queue", "overlap", "catch_up")
    values = {"args": form.json("args", []), "kwargs": form.json("kwargs", {}), "tags": form.tags()}
    schedules.NewSchedule.model_validate(fields | values).apply(visit)
    return go_to("/schedules", "save")


@router.post("/schedules/{ref}/{action}", openapi_extra=allow(OPERATORS))
def change_schedule(visit: Visiting, ref: str, action: schedules.Change) -> Response:
    schedules.change(visit, ref, action, by_ref=True)
    return go_to("/schedules", action)


@router.post("/nightly", openapi_extra=allow(OPERATORS))
def add_rule(visit: Visiting, form: Sent) -> Response:
    spread = {"spread_seconds": form.json("spread")} if form.text("spread") else {}
    schedules.NewRule.model_validate(
        form.texts("hours", "tz", "agent") | {"tags": form.tags()} | spread
    ).apply(visit)
    return go_to("/schedules", "save")


@router.post("/nightly/{id}/remove", openapi_extra=allow(OPERATORS))
def remove_rule(visit: Visiting, id: str) -> Response:
    schedules.drop_rule(visit, id)
    return go_to("/schedules", "remove")
