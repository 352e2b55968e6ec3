"""The replies of lists and watches, and listing a collection in pages of a bounded size."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from http import HTTPStatus

import msgspec

from scheduler.kube.client.api import JSON, ApiClient
from scheduler.kube.client.errors import ApiError, TooLargeError
from scheduler.kube.client.pacing import Backoff

#: Objects in a page, as in client-go.
PAGE_SIZE = 500
#: The API server's own limit for a request, and a little more.
PAGE_TIMEOUT = 65.0
#: Bytes. An ordinary page has a fifth of this, but one object may have megabytes.
LARGEST_PAGE = 32 << 20
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class Meta(msgspec.Struct, rename="camel", gc=False):
    """The fields of an object's or a list's `metadata` that lists and watches need."""

    namespace: str = ""
    name: str = ""
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class _MetadataOnly(msgspec.Struct, gc=False):
    """Any object, of which only the metadata is read."""

    metadata: Meta


class Page(msgspec.Struct):
    """One reply to a list request, with its items undecoded."""

    metadata: Meta
    items: list[msgspec.Raw] | None

    @property
    def version(self) -> int:
        """The resourceVersion of the whole store, or 0."""
        return int(self.metadata.resource_version or 0)

    @property
    def newest(self) -> int:
        """The highest resourceVersion among the items, or 0."""
        versions = (int(metadata_of(item).resource_version) for item in self.items or ())
        return max(versions, default=0)


class WatchEvent(msgspec.Struct, gc=False):
    """One line of a watch, with its object undecoded."""

    type: str
    object: msgspec.Raw


_OBJECT = msgspec.json.Decoder(_MetadataOnly)
decode_page = msgspec.json.Decoder(Page).decode
decode_event = msgspec.json.Decoder(WatchEvent).decode


def metadata_of(item: msgspec.Raw) -> Meta:
    """Return the metadata of an undecoded object."""
    return _OBJECT.decode(item).metadata


class Pager:
    """Lists one collection, asking for fewer objects a page where they are large.

    `may_retry` gets a page's error and its count of failures, and says whether to ask again. By
    default only a throttled page after the first is: starting over would add to the load.
    """

    def __init__(
        self,
        client: ApiClient,
        path: str,
        *,
        fields: str = "",
        labels: str = "",
        accept: str = JSON,
        may_retry: Callable[[ApiError, int], bool] | None = None,
    ) -> None:
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        #: The selectors, as a request's query has them.
        self.query = {name: selector for name, selector in selectors.items() if selector}
        self._client, self._path, self._accept, self._may_retry = client, path, accept, may_retry
        # Without their specs, objects are small.
        self._size = self._limit = PAGE_SIZE * (4 if accept == METADATA_ONLY else 1)
        self._largest_size = 8 * self._size

    async def pages(self) -> AsyncGenerator[Page, None]:
        """Yield the pages of one consistent list. Raises ApiError, or ValueError for a bad reply.

        The server encodes the next page while the caller reads this one. After a 410 the next
        list has larger pages, so that it may end before etcd is compacted again.
        """
        # No resourceVersion: with "0" the server ignores the limit, and may answer from the past.
        self._limit = self._size
        page = await self._fetch(self.query)
        while token := page.metadata.continue_token:
            following = asyncio.create_task(self._fetch(self.query | {"continue": token}))
            try:
                yield page
                page = await following
            finally:
                following.cancel()  # If it has failed unheard, this also keeps asyncio quiet.
        yield page

    async def _fetch(self, query: Mapping[str, str]) -> Page:
        backoff = Backoff(0.25, 10.0)
        while True:
            try:
                reply = await self._client.get(
                    self._path,
                    {**query, "limit": str(self._limit)},
                    deadline=PAGE_TIMEOUT,
                    accept=self._accept,
                    largest=LARGEST_PAGE if self._limit > 1 else None,
                )
            except TooLargeError:
                self._limit = max(1, self._limit // 8)
            except ApiError as error:
                if error.status == HTTPStatus.GONE:
                    self._size = min(2 * self._size, self._largest_size)
                usual = error.status == HTTPStatus.TOO_MANY_REQUESTS and "continue" in query
                if not (self._may_retry(error, backoff.failures + 1) if self._may_retry else usual):
                    raise
                await asyncio.sleep(backoff.next(error.retry_after))
            else:
                if len(reply) < LARGEST_PAGE // 4:
                    self._limit = min(self._size, 2 * self._limit)
                return decode_page(reply)
