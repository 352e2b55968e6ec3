"""The check at start-up: the API server is up, trusted, and lets Berth do its job."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

import msgspec

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.errors import ApiError, RejectedError, TlsError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.client.version import read_version
from scheduler.model.errors import UserError
from scheduler.model.kind import Kind
from scheduler.model.text import printable

logger = logging.getLogger(__name__)

#: A starting API server forbids everything, even /readyz, until it has read its RBAC rules.
FORBIDDEN_RETRIES = 5


@dataclass(frozen=True)
class PolicyRule:
    """A permission for one verb on one resource, as in RBAC. No namespace means all of them."""

    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    @property
    def target(self) -> str:
        """What the verb applies to, in words such as `pods/binding`."""
        text = ".".join(filter(None, (self.resource, self.group)))
        text += f"/{self.subresource}" if self.subresource else ""
        text += f' "{self.name}"' if self.name else ""
        return text + (f" in {self.namespace}" if self.namespace else "")


#: The permissions that a `Writer` needs, besides `eviction_rule` and those for plugins' patches.
WRITE_RULES = (
    PolicyRule("get", "pods"),
    PolicyRule("create", "pods", subresource="binding"),
    PolicyRule("patch", "pods", subresource="status"),
    PolicyRule("create", "events", "events.k8s.io"),
    PolicyRule("patch", "events", "events.k8s.io"),
)


def eviction_rule(*, strict: bool) -> PolicyRule:
    """Return the permission to evict: by the Eviction API if `strict`, or else by deletion."""
    if strict:
        return PolicyRule("create", "pods", subresource="eviction")
    return PolicyRule("delete", "pods")


def read_rules(kinds: Iterable[Kind[object]]) -> tuple[PolicyRule, ...]:
    """Return the permissions to list and watch those of the kinds that are not optional."""
    return tuple(
        PolicyRule(verb, kind.plural, kind.api_version.rpartition("/")[0])
        for kind in kinds
        if not kind.optional
        for verb in ("list", "watch")
    )


class _AccessReviewStatus(msgspec.Struct):
    """Whether a SelfSubjectAccessReview found the request allowed."""

    allowed: bool


class _AccessReview(msgspec.Struct):
    """The reply to a SelfSubjectAccessReview."""

    status: _AccessReviewStatus


async def check_access(client: ApiClient, rules: Sequence[PolicyRule]) -> tuple[int, int]:
    """Wait for the API server, and return the major and minor version that it emulates.

    Raises UserError for what waiting will not mend.
    """
    server, origin = client.credentials.server, client.credentials.origin
    backoff = Backoff(0.5, 5.0)
    while True:
        try:
            await _check_ready(client)
            version = await read_version(client)
            await _check_permissions(client, rules)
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


async def _check_permissions(client: ApiClient, rules: Sequence[PolicyRule]) -> None:
    missing: dict[str, list[str]] = {}
    # A review is a POST. One who only reads can find out by reading, and so sends nothing else.
    only_reads = all(rule.verb in ("list", "watch") for rule in rules)
    allowed = _allowed_when_tried if only_reads else _allowed_by_review
    unique = list(dict.fromkeys(rules))
    verdicts = await asyncio.gather(*(allowed(client, rule) for rule in unique))
    for rule, verdict in zip(unique, verdicts, strict=True):
        if not verdict:
            missing.setdefault(rule.target, []).append(rule.verb)
    if missing:
        listing = "; ".join(f"{', '.join(verbs)} {what}" for what, verbs in missing.items())
        raise UserError(printable(f"{client.credentials.origin} lacks permission to: {listing}"))


async def _allowed_by_review(client: ApiClient, rule: PolicyRule) -> bool:
    reply = await client.send(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        {"spec": {"resourceAttributes": rule}},
    )
    return msgspec.json.decode(reply, type=_AccessReview).status.allowed


async def _allowed_when_tried(client: ApiClient, rule: PolicyRule) -> bool:
    root = f"/apis/{rule.group}" if rule.group else "/api"
    query = {"limit": "1"}
    if rule.verb == "watch":
        query = {"watch": "true", "timeoutSeconds": "1", "fieldSelector": "metadata.name=-"}
    try:
        await client.get(f"{root}/v1/{rule.resource}", query)
    except RejectedError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return False
    return True
