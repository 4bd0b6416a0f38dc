"""Runs a command in a new Linux network namespace that has only loopback, so that nothing can leave it."""

import fcntl
import os
import socket
import struct
import sys

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1

if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, __file__, "--inside", *sys.argv[1:]])
    fcntl.ioctl(socket.socket(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvp(sys.argv[2], sys.argv[2:])
