"""Hosts in network namespaces of their own, joined by a switch that loses packets on request.

Each host has one TUN device, whose packets a thread of the test passes on. That needs no netem, which many
kernels lack. Nothing leads to the machine's own network, and the namespaces have no names, so they end with
their processes even if the test is killed.
"""

import contextlib
import ctypes
import fcntl
import os
import random
import selectors
import shutil
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

_CLONE_NEWNET, _TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x40000000, 0x400454CA, 0x1, 0x1000


class Host:
    """A namespace, with the one thread that is in it. Whatever that thread starts is in it too."""

    def __init__(self, address, lifetime):
        self.address = address
        self._thread = lifetime.enter_context(ThreadPoolExecutor(1))
        self.device = lifetime.enter_context(self.run(self._make))

    def run(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def _make(self):
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        device = open("/dev/net/tun", "r+b", buffering=0)  # noqa: SIM115
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", b"wire", _IFF_TUN | _IFF_NO_PI))
        commands = f"link set lo up\naddress add {self.address}/24 dev wire\nlink set wire up\n"
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
        return device


class Network:
    """`loss` has the share of packets that is lost for a sender's and a receiver's name."""

    def __init__(self, names, seed, lifetime):
        # This block of addresses is reserved for examples.
        self.hosts = {name: Host(f"192.0.2.{number}", lifetime) for number, name in enumerate(names, 1)}
        self.loss, self.lost = {}, 0
        self._chance, self._closed = random.Random(seed), threading.Event()
        switch = threading.Thread(target=self._switch, daemon=True)
        switch.start()
        lifetime.callback(switch.join)
        lifetime.callback(self._closed.set)

    def _switch(self):
        names = {socket.inet_aton(host.address): name for name, host in self.hosts.items()}
        with selectors.DefaultSelector() as selector:
            for name, host in self.hosts.items():
                selector.register(host.device, selectors.EVENT_READ, name)
            while not self._closed.is_set():
                for sender, _ in selector.select(0.1):
                    packet = sender.fileobj.read(65536)
                    if packet[0] >> 4 != 4 or not (receiver := names.get(packet[16:20])):
                        continue
                    if self._chance.random() < self.loss.get((sender.data, receiver), 0):
                        self.lost += 1
                    else:
                        self.hosts[receiver].device.write(packet)


@contextlib.contextmanager
def network(names, seed):
    """Yield a `Network` of hosts with these names. Where none can be made, skip the test, even under CI."""
    if sys.platform != "linux" or not shutil.which("ip"):
        pytest.skip("network namespaces need Linux and iproute2")
    with contextlib.ExitStack() as lifetime:
        try:
            made = Network(names, seed, lifetime)
        except OSError as error:
            pytest.skip(f"a network namespace with a TUN device cannot be made here: {error}")
        yield made
