"""Has the server run this process's command, passes signals on to it, and exits as it does."""

import os
import sys

SCRIPTS = ("yard", "pulumi-language-python-exec")


def hand_over(address):
    import json
    import signal
    import socket

    order = {"argv": sys.orig_argv, "path": sys.path, "folder": os.getcwd(), "variables": dict(os.environ)}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps(order).encode() + b"\n")
        assert server.recv(1)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda caught, _: server.send(bytes([caught])))
        os._exit((server.recv(1) or b"\1")[0])


def is_wanted(words):
    script = words[0].rpartition("/")[2] if words else ""
    return script in SCRIPTS or words[:2] in (["-m", "yard"], ["-m", "pulumi.policy"]) or words[1:3] == ["pip", "list"]


# Another virtual environment has other libraries than the server.
is_ours = os.path.realpath(sys.prefix) == os.environ.get("WARM_START_PREFIX")
if is_ours and is_wanted([word for word in sys.orig_argv[1:] if word != "-u"]):
    hand_over(os.environ["WARM_START_SERVER"])
