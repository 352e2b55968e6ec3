"""Reading the API server's version."""

import re

import msgspec

from scheduler.kube.client.api import ApiClient


async def read_version(client: ApiClient) -> tuple[int, int]:
    """Return the major and minor version that the API server emulates, or else its own.

    Raises ApiError, or ValueError for a reply that is no version.
    """
    version = msgspec.json.decode(await client.get("/version"), type=dict[str, object])
    major = version.get("emulationMajor") or version.get("major")
    minor = version.get("emulationMinor") or version.get("minor")
    # Managed clusters say "34+".
    return int(str(major)), int(re.sub(r"\D.*", "", str(minor)))
