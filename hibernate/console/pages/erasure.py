"""The page that erases: a dry run first, and then what that has listed."""

from fastapi import Request, Response

from hibernate.console.access import ADMINS
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import Sent, new_router
from hibernate.console.routing import Visiting, allow, console_of
from hibernate.console.service.erasure import Erase
from hibernate.errors import BadArgument

router = new_router()


@router.get("/erasure", openapi_extra=allow(ADMINS))
def show(request: Request) -> Response:
    return page(request, "erasure", live=False)


@router.post("/erasure", openapi_extra=allow(ADMINS))
def erase(request: Request, visit: Visiting, form: Sent) -> Response:
    authentication = console_of(request).authentication
    if sealed := form.text("asked"):  # It comes back sealed, so that no page holds the person's value.
        if (text := authentication.open(sealed, "erasure")) is None:
            raise BadArgument("This dry run cannot be read any more. Make another.")
        asked = Erase.model_validate_json(text)
        chosen = {name: [*getattr(asked, name), *form.all(name)] for name in ("confirm", "shared")}
        fields = asked.model_dump() | chosen | {"plan": form.text("plan")}
    else:
        kind, keeps = form.text("kind") or "", form.text("keep")
        fields = {"records": True} if kind == "records" else {kind: form.text("value")}
        fields |= {"children": form.flag("children"), "scan": form.flag("scan")}
        fields |= {"keep_record": keeps == "record", "everything": keeps == "nothing"}
    asked = Erase.model_validate(fields)
    report = asked.apply(visit)
    return page(
        request, "erasure", report=report, asked=authentication.seal(asked.model_dump_json(), "erasure")
    )
