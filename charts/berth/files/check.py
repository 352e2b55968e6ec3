"""`helm test`: every replica behind the Service is ready, and as many lead as should.

Arguments: the Service's host, its port, the number of leaders, and the seconds to wait.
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


def problem(host: str, port: int, wanted: int) -> str | None:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        return f"cannot resolve {host}: {error}"
    leaders = 0
    for address in {str(entry[4][0]) for entry in found}:
        if (answer := get(address, port, "/readyz").strip()) != "ok":
            return f"the replica at {address} is not ready: {answer}"
        leaders += "berth_leader 1.0" in get(address, port, "/metrics").splitlines()
    return None if leaders == wanted else f"{leaders} replicas lead, not {wanted}"


if __name__ == "__main__":
    port, wanted, patience = map(int, sys.argv[2:])
    deadline = time.monotonic() + patience
    while found := problem(sys.argv[1], port, wanted):
        if time.monotonic() > deadline:
            sys.exit(found)
        time.sleep(1)
    print("Every replica is ready.")
