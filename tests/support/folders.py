"""Describe what is in a folder, and change it in seeded ways."""

import hashlib
import os
import random
import shutil
import stat
from pathlib import Path

NAMES = ["a", "b", "a.txt", "é", "\udcff", "a b"]


def describe(folder):
    """Return all that a workspace promises to keep, without following a link."""
    found, inodes, paths = {}, {}, [Path(folder)] if os.path.lexists(folder) else []
    for path in paths:
        status, name = path.lstat(), str(path.relative_to(folder))
        found[name] = [stat.filemode(status.st_mode) if name != "." else "root"]
        if path.is_symlink():
            found[name].append(os.readlink(path))
        elif path.is_dir():
            paths += sorted(path.iterdir())
        elif path.is_file():
            digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
            found[name] += [status.st_size, digest, inodes.setdefault(status.st_ino, name)]
    return found


def change(folder, seed):
    """Make one change, which depends only on the seed and on what is in the folder."""
    pick, folder = random.Random(seed), Path(folder)
    modes = {folder / name: row[0][0] for name, row in describe(folder).items()}
    files = [path for path, kind in modes.items() if kind == "-"]
    new = pick.choice([path for path, kind in modes.items() if kind in "dr"]) / pick.choice(NAMES)
    old = pick.choice(files) if files else None
    action = pick.choice(
        ["write", "write", "append", "append", "folder", "link", "move", "mode", "remove", "more"]
    )
    if action == "append" and old:
        with old.open("ab") as file:
            file.write(b"%d\n" % seed)
    elif action == "mode" and old:
        old.chmod(pick.choice([0o600, 0o644, 0o755]))
    elif new in modes:
        shutil.rmtree(new) if modes[new] == "d" else new.unlink()
        if action == "write":
            new.write_text("in its place")
    elif action == "folder":
        new.mkdir(0o750)
    elif action == "link":
        new.symlink_to(pick.choice(["..", "/nowhere", *NAMES]))
    elif action == "move" and old:
        old.rename(new)
    elif action == "more" and old:
        os.link(old, new) if pick.random() < 0.7 else os.mkfifo(new)
    else:
        new.write_bytes(pick.randbytes(pick.choice([0, 10, 10, 2**18, 2**18 + 1, 600_000])))
