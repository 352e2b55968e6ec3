"""Fetching the pages of a list, each of a bounded size in bytes."""

from collections.abc import Mapping

import msgspec

from scheduler.kube.client.api import JSON, ApiClient
from scheduler.kube.client.errors import TooLargeError

#: The API server's own limit for a request, and a little more.
PAGE_TIMEOUT = 65.0
#: Bytes. An ordinary page has a fifth of this, but one object may have megabytes.
LARGEST_PAGE = 32 << 20
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    resource_version: str = "0"
    continue_token: str = msgspec.field(default="", name="continue")


class _Item(msgspec.Struct, gc=False):
    metadata: _Metadata


class Versions(_Item):
    """A page, of which only the versions are read."""

    items: list[_Item] | None = None

    @property
    def version(self) -> int:
        """The version of the store."""
        return int(self.metadata.resource_version)

    @property
    def newest(self) -> int:
        """The highest version among the items, or 0."""
        return max((int(item.metadata.resource_version) for item in self.items or ()), default=0)


class Pager:
    """Asks for `size` objects a page, and for fewer where they are large."""

    def __init__(self, client: ApiClient, path: str, size: int, accept: str = JSON) -> None:
        self._client, self._path, self._accept = client, path, accept
        self._size = self._limit = size

    async def fetch(self, query: Mapping[str, str]) -> bytes:
        while True:
            try:
                page = await self._client.get(
                    self._path,
                    {**query, "limit": str(self._limit)},
                    deadline=PAGE_TIMEOUT,
                    accept=self._accept,
                    largest=LARGEST_PAGE if self._limit > 1 else None,
                )
            except TooLargeError:
                self._limit = max(1, self._limit // 8)
                continue
            if len(page) < LARGEST_PAGE // 4:
                self._limit = min(self._size, 2 * self._limit)
            return page
