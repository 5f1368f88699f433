"""The names under which the server answers.

Any site that the user visits can send requests to this machine. Its own name then stands in the Origin header. If it
has pointed that name at this machine (DNS rebinding), it stands in the Host header too.
"""

import socket
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from werkzeug.exceptions import Forbidden


@dataclass(frozen=True)
class Hosts:
    given: str
    """What the user gave as `--host`."""
    address: str
    """What the socket listens on."""

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.address).is_loopback

    def url(self, port: int) -> str:
        name = socket.gethostname() if ip_address(self.address).is_unspecified else self.given
        return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"

    def refuse_foreign(self, host: str, origin: str | None) -> None:
        """The arguments are a request's headers. Any port is accepted, because a tunnel or a container changes it."""
        if not self._is_own(_name_in(host)):
            raise Forbidden("The Host header does not name this server. Use its address, or give that name as --host.")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            raise Forbidden(
                "The Origin header names another site. Use this server's own page, or call it from a program."
            )

    def _is_own(self, name: str) -> bool:
        if name in ("localhost", self.given.lower()):
            return True
        try:
            address = ip_address(name)
        except ValueError:
            machine = socket.gethostname().lower()
            return not self.is_loopback and name in (machine, f"{machine}.local")
        return address.is_loopback or not self.is_loopback  # unlike a name, an address cannot be pointed elsewhere


def _name_in(host: str) -> str:
    """In lower case and without the port. Empty if the header is malformed."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
