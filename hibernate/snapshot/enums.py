"""Save an enum's member by its name, since a deploy may give the names other values."""

from enum import Enum, Flag
from typing import Any

from hibernate.errors import CodeChanged
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.reducers import Reduction
from hibernate.snapshot.sentinels import find_home


def reduce_member(member: Enum) -> Reduction:
    kind = type(member)
    if not (is_top_level(kind) or find_home(kind)):  # The class itself is saved, with its values.
        return _local_member, (kind, member._value_), _own_attributes(member), None, None, _complete
    if kind.__members__.get(member._name_) is member:
        return find_member, (kind, member._name_)
    if not isinstance(member, Flag):  # Its `_missing_` made it.
        return kind, (member._value_,)
    names, rest = [], member._value_
    # Single bits first, so that a name for several is used only for bits that have none of their own.
    for name, part in sorted(type(member).__members__.items(), key=lambda pair: pair[1]._value_.bit_count()):
        if part._value_ & rest and part._value_ & member._value_ == part._value_:
            names.append(name)
            rest &= ~part._value_
    return find_flags, (kind, tuple(names), rest)


def find_member(kind: Any, name: str) -> Any:
    """Return the member with this name, or raise `CodeChanged`."""
    # An enum may have become a plain class of constants.
    if (member := getattr(kind, "__members__", {}).get(name, getattr(kind, name, None))) is None:
        raise CodeChanged(
            f"`{kind.__qualname__}.{name}` was saved, and the enum no longer has it. Put it back or, after a "
            f"rename, leave `{name} = NEW_NAME` in the class."
        )
    return member


def find_flags(kind: type[Flag], names: tuple[str, ...], unnamed_bits: int) -> Flag:
    value = unnamed_bits
    for name in names:
        value |= find_member(kind, name)._value_
    return kind(value)


def _own_attributes(member: Enum) -> dict[str, Any]:
    own = {name: value for name, value in vars(member).items() if not (name[0] == name[-1] == "_")}
    return own | {"_name_": member._name_}


def aliases_in(kind: type[Enum]) -> dict[str, Enum]:
    """Return the members that iterating leaves out: second names, and names for several flags."""
    listed = {member._name_ for member in kind}
    return {name: member for name, member in kind.__members__.items() if name not in listed}


def add_aliases(kind: type[Enum], aliases: dict[str, Enum]) -> None:
    """Give a class that was saved by value the aliases that it had."""
    for name, member in aliases.items():
        if name not in kind.__members__:
            setattr(kind, name, member)
            kind._member_map_[name] = member


def _local_member(kind: type[Enum], value: object) -> Enum:
    return kind(value)


def _complete(member: Enum, attributes: dict[str, Any]) -> None:
    """Set a member's attributes, since a class saved by value makes members before it has `__init__`."""
    vars(member).update(attributes)
