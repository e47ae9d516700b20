"""The newest golden folder has each kind of thing that docs/storage.md lists, and nothing of its machine."""

import re

import pytest

from hibernate.keys.keyring import check_keys
from hibernate.model.documents import FORMAT
from hibernate.settings import load_settings
from hibernate.snapshot.chunks import kind_of
from hibernate.snapshot.revision_reader import RevisionReader
from hibernate.storage.packs import Packs
from hibernate.storage.stored_agent import StoredAgent, agent_refs
from hibernate.store.objects.folder import FolderStore
from support.golden import GOLDEN, keys_of

STORES = sorted((GOLDEN / f"format-{FORMAT}").rglob("store"))
# These last only while a process is at work. A claim would also make each test wait for its own Redis.
PASSING = {"claim", "probes/RANDOM", "agents/REF/sent/import"}


def listed(heading):
    """Return the names in the first column of the tables under a heading."""
    page = (GOLDEN.parents[1] / "docs/storage.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert cells
    return {name for cell in cells for name in re.findall(r"`(.+?)`", cell)}


@pytest.fixture(scope="module")
def contents():
    """The kind and the plain bytes of each head and chunk."""
    found = []
    for folder in STORES:
        with pytest.MonkeyPatch.context() as patch:
            for name, key in keys_of(folder.parent).items():
                patch.setenv(name, key)
            store = FolderStore(str(folder))
            keys = check_keys(load_settings(), store)
            for ref in agent_refs(store):
                found += contents_of(StoredAgent(store, keys, ref))
    return found


def contents_of(stored):
    if current := stored.read_head(or_log=True):
        yield "head", current.head.to_bytes()
        packs = Packs(stored, current.head.packs)
        names = sorted(name for index in packs.indexes(packs.listed).values() for name in index)
        for name, chunk in zip(names, packs.read(names), strict=True):
            is_delta = kind_of(name) == "snapshot" and chunk.children
            yield kind_of(name), RevisionReader(packs).read(name, chunk) if is_delta else bytes(chunk.data)


def test_it_has_each_kind_of_object():
    keys = [str(path.relative_to(store)) for store in STORES for path in store.rglob("*") if path.is_file()]
    kinds = {kind for kind in listed("In the store") - PASSING if "..." not in kind}
    patterns = {kind: re.sub(r"[A-Z]+(\[:3])?", "[0-9a-f]+", kind) for kind in kinds}
    assert [kind for kind in kinds if not any(re.fullmatch(patterns[kind], key) for key in keys)] == []


def test_it_has_each_kind_of_chunk(contents):
    kinds = listed("Chunks") | listed("Threads and sessions") | {"head"}
    assert {kind for kind, _ in contents} == kinds


def test_it_has_no_path_outside_a_temporary_folder(contents):
    paths = {path for _, data in contents for path in re.findall(rb"(?<![\w/.])/[\w./-]+/\w+\.py\b", data)}
    assert paths and [path for path in paths if not path.startswith(b"/tmp/")] == []
