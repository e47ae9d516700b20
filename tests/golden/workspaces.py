"""An agent with workspaces. Its stored state refers to this code, so only add to it."""

import os
import random

import hibernate

LARGE = random.Random(1).randbytes(1000) * 600  # Three pieces.


@hibernate.tool(effect="idempotent")
def fill(files):
    (files.path / "empty").mkdir()
    (files.path / "many").mkdir()
    for number in range(100):  # More than one node of a listing holds.
        (files.path / f"many/{number}.txt").write_text(f"file {number}")
    (files.path / "large.bin").write_bytes(LARGE)
    (script := files.path / "run.sh").write_text("echo ada@example.com")
    script.chmod(0o750)
    os.utime(script, (1_700_000_000, 1_700_000_000))
    os.link(script, files.path / "hard")
    os.symlink("run.sh", files.path / "soft")
    os.mkfifo(files.path / "pipe")


@hibernate.tool(effect="idempotent")
def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@hibernate.agent
async def analyst():
    files, other = hibernate.Workspace(), hibernate.Workspace()
    report, as_text = files.path / "report.txt", str(other.path / "note.txt")
    await fill(files)
    await append(as_text, "noted")
    await append(report, "one ")
    await hibernate.checkpoint(milestone="one")
    await append(report, "two ")
    await append(report, await hibernate.receive("go"))
    script = (files.path / "run.sh").stat()
    with open(as_text) as note:
        return {
            "texts": (report.read_text(), note.read()),
            "many": [(files.path / f"many/{n}.txt").read_text() for n in range(100)],
            "large": (files.path / "large.bin").read_bytes() == LARGE,
            "script": (script.st_mode & 0o777, script.st_mtime, script.st_nlink),
            "others": (
                os.readlink(files.path / "soft"),
                (files.path / "empty").is_dir(),
                (files.path / "pipe").is_fifo(),
            ),
        }
