"""What a wake in the same process would hide."""

import textwrap

import pytest

from support.site import reaches, stop

pytestmark = pytest.mark.cold


def across_processes(site, source, edit=("", "")):
    site.write(source)
    worker, case = site.worker(), site.client.start("main")
    reaches(case, "hibernated")
    stop(worker)
    site.write(source.replace(*edit))
    case.signal("go", "sent")
    site.worker()
    return case


def test_what_a_factory_made_is_found_again_whatever_the_order(site):
    source = """
        import threading

        def make(region):
            client = threading.Lock()

            @hibernate.resource
            def database():
                return {"region": region, "lock": client}

            @hibernate.tool
            def send():
                with client:
                    return region

            return database, send

        MADE = {region: make(region) for region in ("eu", "us")}

        @hibernate.agent
        async def main():
            held = [(database(), send) for database, send in (MADE["eu"], MADE["us"])]
            await hibernate.receive("go")
            return [(database["region"], await send()) for database, send in held]
    """
    case = across_processes(site, source, edit=('("eu", "us")}', '("us", "asia", "eu")}'))
    assert case.result(timeout=60) == [("eu", "eu"), ("us", "us")]


def test_identities_hold(site):
    source = """
        import collections, enum, typing, pydantic

        class Page(pydantic.BaseModel, typing.Generic[typing.AnyStr]):
            item: typing.AnyStr

        class Sentinel:
            def __init__(self, label):
                self.label = label

        class Options:
            AUTO = object()

        def states():
            return enum.Enum("State", "OPEN SHUT")

        Ticket, Row, UNSET = states(), collections.namedtuple("row", "a"), Sentinel("unset")
        BY_USER = collections.defaultdict(list)

        @hibernate.resource
        def cache():
            return {"hits": []}

        @hibernate.agent
        async def main():
            import xml.dom.minidom
            page, state, row, unset, auto = Page[str](item="x"), Ticket.OPEN, Row(1), UNSET, Options.AUTO
            environment = os.environ
            BY_USER[row.a].append(cache()["hits"].append(await hibernate.receive("go")))
            return [
                type(page) is Page[str], state is Ticket.OPEN, type(row) is Row, unset is UNSET,
                auto is Options.AUTO, environment is os.environ, bool(xml.dom.minidom.parseString("<a/>")),
                BY_USER == {1: [None]}, cache() == {"hits": ["sent"]},
            ]
    """
    assert across_processes(site, source).result(timeout=60) == [True] * 9


def test_a_global_that_the_new_process_lacks_stops_the_agent(site):
    source = """
        SESSIONS = {}

        @hibernate.agent
        async def main():
            SESSIONS[1] = []
            SESSIONS[1].append(await hibernate.receive("go"))
    """
    assert "`SESSIONS[1].append`" in reaches(across_processes(site, source), "needs_attention").reason


def test_a_decorator_above_agent_is_refused(site):
    site.write("""
        def guarded(function):
            return lambda: function()

        @guarded
        @hibernate.agent
        async def main(): pass
    """)
    assert "Put @agent on top" in site.cli("worker", "app").stderr


@pytest.mark.parametrize("folder", ["", "package/"])
def test_a_scripts_classes_and_imported_sentinels_reach_the_worker(site, folder):
    (site.folder / "package").mkdir()
    (site.folder / f"{folder}script.py").write_text(
        textwrap.dedent("""
            import dataclasses, sys
            sys.path.append(".")
            import hibernate
            from sentinels import MISSING

            @dataclasses.dataclass
            class Order:
                note: object

            if __name__ == "__main__":
                print(hibernate.Client().start("main", Order(MISSING)).result(timeout=60))
        """)
    )
    (site.folder / "sentinels.py").write_text("MISSING = object()")
    site.write(f"""
        import sentinels, {folder.replace("/", ".")}script

        @hibernate.agent
        async def main(order):
            return order.note is sentinels.MISSING
    """)
    site.worker()
    assert site.python(f"{folder}script.py").stdout == "True\n"
