import contextlib

import pytest

from support.redeploying import Deployment

OLD = """
@agent
async def main():
    files = hibernate.Workspace()
    (path := files.path / "old").touch()
    text = TEXT
    await receive("go")
"""
NEW = """
import os

@agent(version=2)
async def main(files=None):
    await receive("go")
    return os.listdir(files.path)

@main.upgrade(from_version=1)
def upgrade(old):
    files = old["files"]
    CHANGE
    return RESULT
"""
CHANGES = {
    "a new workspace": "((files := hibernate.Workspace()).path / 'new').touch()",
    "through the workspace": "(files.path / 'old').rename(files.path / 'new')",
    "through a path": "old['path'].rename(old['path'].with_name('new'))",
    "through text": "os.rename(old['text'], old['text'][:-3] + 'new')",
}


@pytest.mark.parametrize("result", ["{'files': files}", "hibernate.Restart(main, files)"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_upgrade_changes_files_once_and_a_check_changes_none(hibernate_env, tmp_path, change, result):
    with contextlib.closing(Deployment(hibernate_env, tmp_path)) as deployment:
        deployment.start(OLD.replace("TEXT", "str(path)" if change == "through text" else "None"))
        deployment.deploy(NEW.replace("CHANGE", CHANGES[change]).replace("RESULT", result))
        assert (deployment.check(), deployment.check()) == (None, None)
        assert [one.path for one in deployment.case.files()] == ["old"]
        deployment.case.signal("go")
        assert deployment.case.result() == ["new"]
