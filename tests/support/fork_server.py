"""A program that imports hibernate once, and then forks a process for each request on its socket.

`forking.py` starts it. A request has a command line, a folder, an environment and three standard streams.
The two replies are the child's pid and, when the child has ended, its exit code.
"""

import atexit
import builtins
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import random
import re
import runpy
import select
import signal
import socket
import sys
import types

# These define agents, read settings, run a command or need an extra as they are imported.
_NOT_PRELOADED = re.compile(r".*\.(__main__|console|contrib|demo|soak|plugin|rq_config|presidio\w*)$")
_MAX_REQUEST_BYTES = 1 << 17


def _import_package(name):
    package = importlib.import_module(name)
    # In a checkout, the second folder on the package's path is the repository, with its tests.
    for module in pkgutil.iter_modules(getattr(package, "__path__", [])[:1], f"{name}."):
        if not _NOT_PRELOADED.match(module.name):
            _import_package(module.name)


def share_boto_models():
    """Each boto3 session would parse S3's description again, which takes longer than forking a worker."""
    import boto3
    import botocore.session

    botocore.session.create_loader = functools.cache(botocore.session.create_loader)
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    boto3.Session(region_name="us-east-1", **keys).client("s3", endpoint_url="http://127.0.0.1").close()


def _preload(modules):
    import hibernate

    share_boto_models()
    for name in ("hibernate", "hibernate.redact", "hibernate.scheduler", "hibernate.workers"):
        _import_package(name)
    for name in ("encodings.idna", "importlib.readers", "rq.cli", *modules):
        with contextlib.suppress(ImportError):  # A child that needs it will say so.
            importlib.import_module(name)
    # The detector loads its word list and compiles its patterns when it first sees text.
    hibernate.redact.detect("Ada Lovelace, ada@example.com, +1 415 555 2671, 12 Elm Street, Leeds")


def _serve(listener, lifeline):
    """Returns only in a child, with its request. Exits when the test run closes `lifeline`."""
    children = {}
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while lifeline not in (ready := select.select([listener, woken, lifeline], [], [])[0]):
        if woken in ready:
            woken.recv(4096)
            _report_exits(children)
        if listener in ready:
            connection, _ = listener.accept()
            request, streams, _, _ = socket.recv_fds(connection, _MAX_REQUEST_BYTES, 3)
            if not request:
                connection.close()
                continue
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for one in (listener, lifeline, woken, waker, connection, *children.values()):
                    one.close()
                return json.loads(request), streams
            for stream in streams:
                os.close(stream)
            children[pid] = connection
            _reply(connection, pid)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _report_exits(children):
    while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with children.pop(ended[0]) as connection:
            _reply(connection, os.waitstatus_to_exitcode(ended[1]))


def _reply(connection, number):
    with contextlib.suppress(OSError):
        connection.send(b"%d" % number)


def _adopt(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.orig_argv = [sys.executable, *request["flags"], *request["arguments"]]
    sys.dont_write_bytecode = "-B" in request["flags"] or bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))


def _run(target, *arguments):
    """Does what `python` does with `-m module`, `-c code` or a script's path."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__builtins__ = builtins
    if target == "-m":
        sys.argv = ["-m", *arguments[1:]]
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(arguments[0])
    elif target == "-c":
        sys.argv = ["-c", *arguments[1:]]
        sys.path.insert(0, "")
        exec(compile(arguments[0], "<string>", "exec"), vars(main))
    else:
        sys.argv, main.__file__ = [target, *arguments], os.path.abspath(target)
        sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
        with open(target, "rb") as file:
            code = compile(file.read(), main.__file__, "exec")
        exec(code, vars(main))


def _exit_code_of(arguments):
    try:
        _run(*arguments)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _exit_without_teardown(codes):
    """Runs after threads and other exit handlers. Freeing the modules takes longer than most commands."""
    if not codes:
        return
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    if codes == [-signal.SIGINT]:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    os._exit(*codes)


def _main(listener, lifeline, *modules):
    atexit.register(_exit_without_teardown, codes := [])
    gc.disable()
    _preload(modules)
    generators = [one for one in gc.get_objects() if type(one) is random.Random]
    gc.freeze()  # A child's collections would otherwise copy every page.
    gc.enable()
    request, streams = _serve(socket.socket(fileno=int(listener)), open(int(lifeline), "rb"))  # noqa: SIM115
    _adopt(request, streams)
    for generator in generators:
        generator.seed()
    codes.append(_exit_code_of(request["arguments"]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
