import socket
import subprocess
import sys

import psutil
import pytest

from launcher.process import ports


@pytest.mark.parametrize(
    ("bound", "reached"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.2", "127.0.0.2"), ("0.0.0.0", "127.0.0.1")],
)
def test_only_a_listener_that_the_tree_holds_is_found(bound, reached):
    with (
        socket.create_server((bound, 0)) as held,
        socket.create_server(("127.0.0.1", 0)) as strangers,
        subprocess.Popen(
            [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, pass_fds=[held.fileno()]
        ) as child,
    ):
        own, other = (it.getsockname()[1] for it in (held, strangers))
        found = [ports.find_listener(psutil.Process().pid, port).address for port in (own, other)]
        child.communicate(b"\n")
    assert found == [reached, None]
