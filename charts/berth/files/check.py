"""`helm test`: every replica behind the Service is ready, and one leads.

Arguments: the Service's host and port, who should lead (`one` or `all`), and seconds to wait.
"""

import socket
import sys
import time
from http.client import HTTPConnection


def get(address: str, port: int, path: str) -> str:
    connection = HTTPConnection(address, port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    except OSError as error:
        return str(error)
    finally:
        connection.close()


def problem(host: str, port: int, who_leads: str) -> str | None:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        return f"cannot resolve {host}: {error}"
    addresses = {str(entry[4][0]) for entry in found}
    leaders, wanted = 0, len(addresses) if who_leads == "all" else 1
    for address in addresses:
        if (answer := get(address, port, "/readyz").strip()) != "ok":
            return f"the replica at {address} is not ready: {answer}"
        leaders += "berth_leader 1.0" in get(address, port, "/metrics").splitlines()
    return None if leaders == wanted else f"{leaders} replicas lead, not {wanted}"


if __name__ == "__main__":
    host, port, who_leads, patience = sys.argv[1:]
    deadline = time.monotonic() + int(patience)
    while found := problem(host, int(port), who_leads):
        if time.monotonic() > deadline:
            sys.exit(found)
        time.sleep(1)
    print("Every replica is ready.")
