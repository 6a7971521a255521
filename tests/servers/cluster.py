"""Several nodes that start and end together."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from .base import Server, Startable, share_certificate
from .host import ServerError

Node = TypeVar("Node", bound=Server)
Found = TypeVar("Found")

HOSTS = ("127.0.0.1", "127.0.0.2", "127.0.0.3")


class Cluster(Startable, Generic[Node]):
    """`with` starts every node. Each of `nodes` can then be killed and started alone."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = list(nodes)
        first, *others = self.nodes
        for node in others:
            node.password = first.password
            if node.tls:
                share_certificate(first, node)

    @property
    def url(self) -> str:
        """The URL that names every node."""
        first = self.nodes[0]
        return first.url.replace(first.address, ",".join(node.address for node in self.nodes))

    @property
    def folders(self) -> list[Path]:
        return [node.folder for node in self.nodes]

    @property
    def ca_file(self) -> Path | None:
        """The authority that signed every node's certificate, with `tls`."""
        return self.nodes[0].ca_file

    def start(self) -> None:
        """Start the nodes that are down, and wait until all serve."""
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            node.wait()

    def kill(self) -> None:
        """SIGKILL every node, and keep the data."""
        for node in self.nodes:
            node.kill()

    def close(self) -> None:
        """End every node and delete its data."""
        for node in self.nodes:
            node.close()


def until(what: str, look: Callable[[], Found | None]) -> Found:
    """The first true value of `look()` within a minute."""
    deadline, cause = time.monotonic() + 60, ""
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except ServerError as error:
            cause = f": {error}"
        time.sleep(0.05)
    raise ServerError(f"gave up waiting for {what}{cause}")
