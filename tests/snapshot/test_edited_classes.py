"""Saved values after a deploy that edits their enum or renames their fields. Each remedy is followed."""

import sys

import attrs
import pytest

from hibernate import CodeChanged
from hibernate.snapshot import pickling, shapes
from hibernate.snapshot.parcels import Parcel, wrap, wrap_whole
from hibernate.snapshot.pickling import find_within
from hibernate.snapshot.shapes import missing_fields, refuse_if_lacking
from support.deploying import Edit, try_edits
from support.saving import Saver
from support.stepping import load_module

IMPORTS = "import attrs, dataclasses, enum, functools, pydantic, typing\n"


@pytest.fixture
def deploy(tmp_path):
    yield lambda source: load_module(tmp_path, IMPORTS + source, "edited")
    del sys.modules["edited"]


def saved(value):
    """Gives a function for each way to load it again."""
    saver, entry, signal = Saver(), wrap(value), wrap_whole(value).to_bytes()
    saver.save(value)

    def wake(upgrade=lambda state: state):
        woken, state = saver.woken()
        state, ids = upgrade(state), {id(one) for one in woken.snapshots.lacking if missing_fields(one)}
        refuse_if_lacking(find_within(state, {}, lambda one: id(one) in ids))
        return state

    return wake, entry.unwrap, Parcel.from_bytes(signal).unwrap


ENUMS = """
class Verdict(enum.{base}):
    {members}

class Desk:
    class Right(enum.{flag}):
        {members}
"""


def enums(*names, base="Enum", flag="Flag"):
    members = "; ".join(name if "=" in name else f"{name} = enum.auto()" for name in names)
    return ENUMS.format(base=base, flag=flag, members=members)


@pytest.mark.parametrize("bases", [{}, {"base": "IntEnum", "flag": "IntFlag"}, {"base": "StrEnum"}], ids=str)
def test_members_are_saved_by_name(deploy, bases):
    def held(module):
        right = module.Desk.Right
        return [module.Verdict.NO, {module.Verdict.YES: 1}, right.NO, right.YES | right.NO, right(0)]

    ways = saved(held(deploy(enums("YES", "NO", **bases))))
    new = deploy(enums("PENDING", "NO", "YES", **bases))
    assert [repr(load()) for load in ways] == [repr(held(new))] * 3


def test_bits_with_no_name_are_kept(deploy):
    ways = saved(deploy(enums("YES", flag="IntFlag")).Desk.Right(9))
    deploy(enums("PENDING", "YES", flag="IntFlag"))
    assert [load() for load in ways] == [10] * 3


def test_a_member_that_is_gone_stops_until_its_name_is_an_alias(deploy):
    ways = saved(deploy(enums("YES", "NO")).Verdict.NO)
    deploy(enums("YES", "DECLINED"))
    for load in ways:
        with pytest.raises(CodeChanged, match=r"`Verdict\.NO`.*after a rename, leave"):
            load()
    new = deploy(enums("DECLINED", "YES", "NO = DECLINED"))
    assert [load() for load in ways] == [new.Verdict.DECLINED] * 3


KINDS = {
    "dataclass": "@dataclasses.dataclass\nclass Claim:",
    "frozen": "@dataclasses.dataclass(frozen=True)\nclass Claim:",
    "model": "class Claim(pydantic.BaseModel):",
    "attrs": "@attrs.define(slots=False)\nclass Claim:",
    "attrs_slots": "@attrs.define\nclass Claim:",
    "slots": "@dataclasses.dataclass(slots=True)\nclass Claim:",
    "frozen_slots": "@dataclasses.dataclass(frozen=True, slots=True)\nclass Claim:",
    "named_tuple": "class Claim(typing.NamedTuple):",
}


def claim(kind, *fields):
    return "\n    ".join([KINDS[kind], *(field if " " in field else f"{field}: int = 0" for field in fields)])


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def format(request, monkeypatch):
    """Format 1 has no lists of fields, and does not know those of an attrs class."""

    def shapes_of(kinds):
        unknown = set(filter(attrs.has, kinds))
        return *shapes.shapes_of(kinds - unknown), *(
            shapes._shape(kind.__qualname__, 0, ()) for kind in unknown
        )

    if request.param == 1:
        monkeypatch.setattr(pickling, "field_lists_of", lambda kinds: ())
        monkeypatch.setattr(pickling, "shapes_of", shapes_of)
    return request.param


@pytest.mark.parametrize("kind", KINDS)
def test_a_renamed_field_stops_until_it_is_replaced_or_put_back(deploy, kind, format):
    wake, *_ = ways = saved([deploy(claim(kind, "id", "amount")).Claim(id=1, amount=4900)])
    new = deploy(claim(kind, "id", "cents"))
    for load in ways:
        with pytest.raises(CodeChanged, match=r"`Claim`.*`cents`.*[Pp]ut the (old|saved) field"):
            load()
    is_nameless = format == 1 and kind in ("frozen_slots", "named_tuple")
    with pytest.raises(CodeChanged, match="by index" if is_nameless else "an upgrade"):
        wake()
    assert wake(lambda old: new.Claim(cents=old[0][1] if is_nameless else old[0].amount)).cents == 4900
    deploy(claim(kind, "id", "amount", "cents: int = 5"))
    assert {(load()[0].amount, load()[0].cents) for load in ways} == {(4900, 5)}


@pytest.mark.parametrize("kind", ["dataclass", "model", "attrs"])
def test_an_upgrade_or_a_setstate_may_mend_it_in_place(deploy, kind, format):
    wake, *others = saved(deploy(claim(kind, "amount")).Claim(amount=0))
    deploy(claim(kind, "cents", "fee: int = 5"))

    def set_both(old):
        old.cents, old.fee = old.amount, 6
        return old

    def rename(old):
        old.cents = vars(old).pop("amount")
        return old

    assert (wake(set_both).fee, vars(wake(rename))) == (6, {"cents": 0, "fee": 5})
    setstate = """def __setstate__(self, state):
        getattr(super(), "__setstate__", vars(self).update)(state)
        self.cents = vars(self).pop("amount") + 1"""
    deploy(claim(kind, "cents", "fee: int = 5", setstate))
    assert [vars(load()) for load in (wake, *others)] == [{"cents": 1, "fee": 5}] * 3


@pytest.mark.parametrize("kind", ["dataclass", "model", "attrs"])
def test_a_field_that_is_only_added_or_only_removed_does_not_stop(deploy, kind, format):
    cached = "@functools.cached_property\n    def double(self): return 2"
    value = deploy(claim(kind, "id", "amount", cached)).Claim(id=1, amount=2)
    assert value.double == 2
    if (kind, format) != ("attrs", 1):  # There, nothing tells it from a field that is gone.
        vars(value).update(seen=True)
    ways = saved(value)
    deploy(claim(kind, "fee: int = 5", "amount", "id", cached))
    assert {(load().amount, load().fee) for load in ways} == {(2, 5)}
    deploy(claim(kind, "id", cached))
    assert {load().id for load in ways} == {1}


def test_a_new_attrs_field_gets_its_converted_default(deploy):
    ways = saved(deploy(claim("attrs_slots", "id")).Claim())
    plain, wrapped = "default='5', converter=int", "factory=list, converter=attrs.Converter(tuple)"
    deploy(
        claim(
            "attrs_slots", "id", f"fee: int = attrs.field({plain})", f"tags: tuple = attrs.field({wrapped})"
        )
    )
    assert {(load().fee, load().tags) for load in ways} == {(5, ())}


def test_an_extra_that_becomes_a_field_keeps_its_value(deploy):
    ways = saved(deploy(claim("model", "id", "model_config = {'extra': 'allow'}")).Claim(fee=7))
    deploy(claim("model", "id", "fee", "model_config = {'extra': 'allow'}"))
    assert [load().model_dump() for load in ways] == [{"id": 0, "fee": 7}] * 3


def test_a_plain_class_stops_only_for_a_rename(deploy):
    source = "class Claim:\n    {0} = 0\n    def __init__(self):\n        self.{0} = 4900\n"
    wake, *_ = saved(deploy(source.format("amount")).Claim())
    deploy(source.format("amount") + "        self.fee = 1")
    assert vars(wake()) == {"amount": 4900}
    deploy(source.format("cents"))
    with pytest.raises(CodeChanged, match="Set `cents` in an upgrade"):
        wake()
    assert wake(lambda old: setattr(old, "cents", old.amount) or old).cents == 4900


def test_a_default_in_a_plain_class_is_a_field(deploy):
    source = "class Claim:\n    {0} = 0\n    currency = 'EUR'\n"
    (saved_claim := deploy(source.format("amount")).Claim()).amount = 4900
    wake, *_ = saved(saved_claim)
    deploy(source.format("cents"))
    with pytest.raises(CodeChanged, match="Set `cents` in an upgrade"):
        wake()
    assert wake(lambda old: setattr(old, "cents", old.amount) or old).cents == 4900


def test_check_and_workers_agree(site):
    def edit(header, upgrade=None, **expected):
        old = f"""
            @dataclasses.dataclass({header})
            class Claim_$:
                amount: int = 0

            @agent(version=1)
            async def $():
                claim = Claim_$(4900)
                await receive("go")
                return claim.amount
            # upgrade
        """
        changes = {"amount": "cents"}
        if upgrade:
            changes |= {"version=1": "version=2", "# upgrade": f"$.upgrade(from_version=1)({upgrade})"}
        return Edit(old, changes, **expected)

    in_history = """
        import enum

        class Verdict_$(enum.Enum):
            APPROVED = enum.auto()
            DECLINED = enum.auto()

        @agent
        async def $():
            verdicts = hibernate.History([Verdict_$["DECLINED"]])
            await receive("go")
            return (await verdicts.load())[0].name
    """
    replace = "lambda old: {'claim': Claim_$(old['claim'].amount)}"
    in_place = "lambda old: setattr(old['claim'], 'cents', old['claim'].amount) or old"
    edits = {
        "renamed": edit("", stops="Set `cents` in an upgrade"),
        "not_mended": edit("", "dict", stops="Set `cents` in an upgrade"),
        "mended": edit("", in_place, result=4900),
        "slots": edit("slots=True", stops="Have an upgrade replace it"),
        "slots_replaced": edit("slots=True", replace, result=4900),
        "member": Edit(in_history, {"    APPROVED": "    PENDING = enum.auto()\n    APPROVED"}, "DECLINED"),
    }
    try_edits(site, edits)


def test_the_journal_knows_a_member_by_its_name(site):
    old = """
        import enum

        class Verdict_$(enum.Flag):
            YES = enum.auto(); NO = enum.auto()

        @tool
        def announce_$(verdict):
            log(f"$ {verdict.name}")
            return verdict.name

        @agent
        async def $():
            async def each():
                names = [await announce_$(Verdict_$[name]) for name in ("YES", "NO")]
                await announce_$(Verdict_$.YES | Verdict_$.NO)
                await receive("go")
                return [*names, await announce_$(Verdict_$(1))]
            return await each()
    """
    members, steps = "YES = enum.auto(); NO = enum.auto()", ("YES", "NO", "YES|NO")
    edits = {
        "swapped": Edit(old, {members: "YES = 2; NO = 1"}, ["YES", "NO", "NO"], steps=(*steps, "NO")),
        "shifted": Edit(old, {members: f"NEW = 1; {members}"}, ["YES", "NO", "NEW"], steps=(*steps, "NEW")),
    }
    try_edits(site, edits)
