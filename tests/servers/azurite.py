"""Azurite, Microsoft's emulator of Azure Blob Storage."""

from __future__ import annotations

from . import tls as certificates
from .base import Server, connect
from .host import Command, ServerError, receive
from .install import home

# The emulator's built-in account, published in its documentation.
ACCOUNT = "devstoreaccount1"
KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="


class Azurite(Server):
    """The blob service. `settings` are its command-line options, with True for a flag.

    It saves its state every few seconds, so `kill` loses recent writes and `stop` does not.
    """

    kind = "azure"

    @property
    def endpoint(self) -> str:
        """The account's blob endpoint."""
        return f"{'https' if self.tls else 'http'}://{self.address}/{ACCOUNT}"

    @property
    def url(self) -> str:
        """The connection string."""
        protocol = f"DefaultEndpointsProtocol={'https' if self.tls else 'http'}"
        return f"{protocol};AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.endpoint};"

    def _configure(self) -> Command:
        settings: dict[str, object] = {
            "blobHost": self.host,
            "blobPort": self.port,
            "location": self.folder,
            "silent": True,
            "disableTelemetry": True,
            "skipApiVersionCheck": True,
            # Otherwise a host name, unlike an address, is read as the account's name.
            "disableProductStyleUrl": True,
        }
        if self.tls:
            settings["cert"] = self.folder / certificates.CERTIFICATE
            settings["key"] = self.folder / certificates.KEY
        command = [str(home("azure") / "node_modules" / ".bin" / "azurite-blob")]
        for key, value in {**settings, **self.settings}.items():
            if value is not False:
                command += [f"--{key}"] if value is True else [f"--{key}", str(value)]
        return command

    def _probe(self) -> None:
        request = f"GET /{ACCOUNT}?comp=list HTTP/1.1\r\nHost: {self.address}\r\n\r\n"
        with connect(self) as connection:
            connection.sendall(request.encode())
            status = receive(connection, len("HTTP/1.1 403"))
        # The request is unsigned, so a working service refuses it.
        if status != b"HTTP/1.1 403":
            raise ServerError(f"unexpected reply {status!r}")
