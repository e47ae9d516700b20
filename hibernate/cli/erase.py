"""`hibernate erase`: find the agents and notes, show them, ask, and erase them."""

import contextlib
from typing import Annotated

import typer

from hibernate.cli.erasure_view import lines_of_the_rest, to_text
from hibernate.cli.options import By, check_by
from hibernate.cli.output import Json, is_confirmed, one_line, print_json, progress, say
from hibernate.client.erasure import Erasure, OfAgent, OfRecords, OfSubject
from hibernate.client.erasure_report import Report
from hibernate.control.erasure.erase import (
    Keep,
    what_to_keep,
)
from hibernate.control.erasure.plan import Choices
from hibernate.errors import BadArgument
from hibernate.keys.keyring import check_keys
from hibernate.redact.subject import Subject
from hibernate.settings import load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import open_backend
from hibernate.storage.stored_agent import is_ref
from hibernate.store.objects.url import open_store

commands = typer.Typer()


@commands.command()
def erase(
    id: Annotated[str | None, typer.Argument(help="The agent's id, or its ref.")] = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Erase all that holds this email, phone number, id or full name."),
    ] = None,
    records: Annotated[
        bool, typer.Option("--records", help="Erase the records that earlier erasures have kept.")
    ] = False,
    scan: Annotated[
        bool, typer.Option("--scan", help="Read all state, even if the index can answer.")
    ] = False,
    confirm: Annotated[
        list[str] | None,
        typer.Option(metavar="REF", help="Also erase this possible match. Repeat for more."),
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(metavar="REF", help="Also erase all of this shared match. Repeat for more."),
    ] = None,
    children: Annotated[
        bool,
        typer.Option("--children", help="Also erase an agent's descendants, or a subject's detached ones."),
    ] = False,
    keep_record: Annotated[
        bool, typer.Option("--keep-record", help="Keep the redacted record, with whatever detection missed.")
    ] = False,
    everything: Annotated[bool, typer.Option("--everything", help="Also erase the audit.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Destroy an agent, or all that is stored of a person, for good. Run it again if it is cut off."""
    if (id is not None) + (subject is not None) + records != 1:
        raise typer.BadParameter("Give either an agent's id, --subject VALUE or --records.")
    if subject is None and (scan or confirm or shared):
        raise typer.BadParameter("--scan, --confirm and --shared go only with --subject.")
    if keep_record and (everything or records):
        raise typer.BadParameter("--keep-record goes with neither --everything nor --records.")
    if not all(map(is_ref, [*(confirm or ()), *(shared or ())])):
        raise typer.BadParameter("--confirm and --shared take a ref, as this command lists them.")
    choices = Choices(confirm or (), shared or (), children, what_to_keep(everything, keep_record))
    settings, by = load_settings(), check_by(by)
    person = None if subject is None else Subject(subject, policy().rules)
    if check_keys(settings, open_store(settings.store_url)) is None:
        raise BadArgument(f"The store {settings.store_url} holds no agents. Check HIBERNATE_STORE_URL.")
    with contextlib.closing(open_backend(settings)) as backend:
        erasure: Erasure
        with progress() as advance:
            if person:
                erasure = OfSubject(backend, choices, advance, person, scan=scan, dry_run=dry_run)
            elif id is None:
                erasure = OfRecords(backend, choices, advance)
            else:
                erasure = OfAgent(backend, choices, id)
        report = listed = erasure.report()
        if not as_json or not (dry_run or yes):
            say(to_text(report), on_stderr=as_json)
        if not dry_run:
            if not yes and report.changes:
                _ask(report, choices.keep)
            with progress() as advance:
                report = erasure.run(by, advance, may_take_more=yes or report.changes)
    if as_json:
        print_json({"dry_run": dry_run} | report.to_json())
    else:
        _say_outcome(listed, report, dry_run)
    if left := report.what_is_left():
        verdict = "would not be complete" if dry_run else "is not complete"
        say(f"The erasure {verdict}. Left: {left}.", on_stderr=True)
        for row in report.unsearched:
            say(one_line(f"Not searched:{row}"), on_stderr=True)
        raise typer.Exit(0 if dry_run and not report.unsearched else 1)


def _say_outcome(listed: Report, report: Report, dry_run: bool) -> None:
    """Print the result, with whatever differs from the list that was shown beforehand."""
    shown = {row.ref for row in listed.agents}
    lines = [f"Also erased:{row}" for row in report.agents if row.ref not in shown]
    if report.changes:
        lines.append("Nothing was erased: this was a dry run." if dry_run else f"Erased {report.in_words()}.")
    if report.refs_left() - listed.refs_left():
        lines += lines_of_the_rest(report)
    if lines:
        say("\n".join(map(one_line, lines)))


def _ask(report: Report, keep: Keep) -> None:
    """Ask for confirmation, and raise `BadArgument` if it is not given."""
    kept = {"record": ", but for the redacted record", "audit": "", "nothing": ", with the audit"}[keep]
    question = f"Erase {report.in_words()}{kept if report.agents else ''}? This cannot be undone."
    if not is_confirmed(question):
        raise BadArgument("Nothing was erased. Answer y, or pass --yes.")
