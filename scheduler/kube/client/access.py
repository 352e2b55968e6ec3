"""The check at start-up: the API server is up, trusted, and lets Berth do its job."""

import asyncio
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

import msgspec

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.errors import ApiError, RejectedError, TlsError
from scheduler.kube.client.pacing import Backoff
from scheduler.model.errors import UserError
from scheduler.model.kinds import Kind
from scheduler.model.text import printable

logger = logging.getLogger(__name__)

#: A starting API server forbids everything, even /readyz, until it has read its RBAC rules.
FORBIDDEN_RETRIES = 5


@dataclass(frozen=True)
class Need:
    """A permission, in RBAC's terms. No namespace means all of them."""

    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    @property
    def object(self) -> str:
        text = ".".join(filter(None, (self.resource, self.group)))
        text += f"/{self.subresource}" if self.subresource else ""
        text += f' "{self.name}"' if self.name else ""
        return text + (f" in {self.namespace}" if self.namespace else "")


#: What a `Writer` does.
WRITE_NEEDS = (
    Need("get", "pods"),
    Need("create", "pods", subresource="binding"),
    Need("patch", "pods", subresource="status"),
    Need("patch", "persistentvolumeclaims"),
    Need("patch", "persistentvolumes"),
    Need("create", "events", "events.k8s.io"),
    Need("patch", "events", "events.k8s.io"),
)


def eviction_need(*, strict: bool) -> Need:
    return Need("create", "pods", subresource="eviction") if strict else Need("delete", "pods")


def read_needs(kinds: Iterable[Kind[object]]) -> tuple[Need, ...]:
    """What the `Reflector`s of these kinds cannot do without."""
    return tuple(
        Need(verb, kind.plural, kind.api_version.rpartition("/")[0])
        for kind in kinds
        if not kind.optional
        for verb in ("list", "watch")
    )


class _Version(msgspec.Struct):
    major: str
    minor: str


class _Verdict(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Verdict


async def check_access(client: ApiClient, needs: Sequence[Need]) -> tuple[int, int]:
    """Wait for the API server, and return its major and minor version.

    Raises UserError for what waiting will not mend.
    """
    server, origin = client.credentials.server, client.credentials.origin
    backoff = Backoff(0.5, 5.0)
    while True:
        try:
            await _check_ready(client)
            version = await _read_version(client)
            await _check_permissions(client, needs)
            return version
        except TlsError as error:
            raise UserError(f"{error} (check {origin})") from None
        except ApiError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise UserError(f"{server} rejects the credentials of {origin} (401)") from None
            if not error.transient:
                raise UserError(f"{server} refuses {origin}: {error}") from None
            logger.warning("Waiting for the API server: %s", error)
            await asyncio.sleep(backoff.next(error.retry_after))
        except ValueError:
            raise UserError(f"{server} is not a Kubernetes API server (check {origin})") from None


async def _check_ready(client: ApiClient) -> None:
    # A gateway may hide /readyz for good. The checks that follow then decide.
    for _ in range(FORBIDDEN_RETRIES):
        try:
            await client.get("/readyz")
            return
        except RejectedError as error:
            if error.transient:
                raise
            if error.status != HTTPStatus.FORBIDDEN:
                return
        except ApiError as error:
            if error.status:
                raise ApiError(
                    f"{client.credentials.server} is not ready (HTTP {error.status})",
                    retry_after=error.retry_after,
                ) from None
            raise
        await asyncio.sleep(1)


async def _read_version(client: ApiClient) -> tuple[int, int]:
    version = msgspec.json.decode(await client.get("/version"), type=_Version)
    # Managed clusters say "34+".
    return int(version.major), int(re.sub(r"\D.*", "", version.minor))


async def _check_permissions(client: ApiClient, needs: Sequence[Need]) -> None:
    missing: dict[str, list[str]] = {}
    # A review is a POST. One who only reads can find out by reading, and so sends nothing else.
    allowed = _try if all(need.verb in ("list", "watch") for need in needs) else _review
    unique = list(dict.fromkeys(needs))
    verdicts = await asyncio.gather(*(allowed(client, need) for need in unique))
    for need, verdict in zip(unique, verdicts, strict=True):
        if not verdict:
            missing.setdefault(need.object, []).append(need.verb)
    if missing:
        listing = "; ".join(f"{', '.join(verbs)} {what}" for what, verbs in missing.items())
        raise UserError(printable(f"{client.credentials.origin} lacks permission to: {listing}"))


async def _review(client: ApiClient, need: Need) -> bool:
    reply = await client.send(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        {"spec": {"resourceAttributes": need}},
    )
    return msgspec.json.decode(reply, type=_Review).status.allowed


async def _try(client: ApiClient, need: Need) -> bool:
    root = f"/apis/{need.group}" if need.group else "/api"
    query = {"limit": "1"}
    if need.verb == "watch":
        query = {"watch": "true", "timeoutSeconds": "1", "fieldSelector": "metadata.name=-"}
    try:
        await client.get(f"{root}/v1/{need.resource}", query)
    except RejectedError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return False
    return True
