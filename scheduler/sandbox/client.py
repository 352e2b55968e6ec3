"""A small synchronous client of an API server. Objects are plain dicts, addressed by kind."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from scheduler.kube.client.api import JSON, MERGE_PATCH
from scheduler.kube.client.errors import ApiError, error_from
from scheduler.kube.client.nesting import decodable

Manifest = dict[str, Any]

_DISCOVERY = f"{JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass(frozen=True)
class _ApiResource:
    """Where the API server serves one kind."""

    root: str
    plural: str
    namespaced: bool


class Client:
    """A blocking client that threads may share. Raises ApiError, or else ConnectionError.

    A kind is named alone (`Deployment`), or with its API version where two groups have it
    (`events.k8s.io/v1/Event`). The namespace is ignored for kinds that have none.
    """

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self._url = url
        self._token = token
        self._pool = urllib3.PoolManager(
            ca_certs=str(ca_file), maxsize=16, retries=False, timeout=90
        )
        self._resources: dict[str, _ApiResource] = {}

    def create(self, manifest: Manifest) -> Manifest:
        """Create an object. A misspelt field is an error, not dropped in silence."""
        path = self.path(_kind_of(manifest), namespace=_namespace_of(manifest))
        return self._object("POST", f"{path}?fieldValidation=Strict", manifest)

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        """Return an object, or raise ApiError."""
        return self._object("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str = "default") -> Manifest | None:
        """Return an object, or None if it does not exist."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = "default", *, labels: str = "", fields: str = ""
    ) -> list[Manifest]:
        """Return the objects that match the selectors; in all namespaces if that is None."""
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        reply = self._object("GET", f"{self.path(kind, namespace=namespace)}?{query}")
        return [
            {"apiVersion": reply["apiVersion"], "kind": reply["kind"].removesuffix("List"), **item}
            for item in reply["items"] or ()
        ]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Manifest,
        namespace: str = "default",
        *,
        subresource: str = "",
        content_type: str = MERGE_PATCH,
    ) -> Manifest:
        """Patch an object and return it. In a merge patch, None removes a key."""
        path = f"{self.path(kind, name, namespace)}/{subresource}".rstrip("/")
        return self._object("PATCH", f"{path}?fieldValidation=Strict", patch, content_type)

    def patch_status(
        self, kind: str, name: str, status: Manifest, namespace: str = "default"
    ) -> Manifest:
        """Merge `status` into an object's, and return the object."""
        return self.patch(kind, name, {"status": status}, namespace, subresource="status")

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace: int | None = None
    ) -> None:
        """Delete an object. A bound pod waits for its kubelet, unless `grace` is 0."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        self.request("DELETE", self.path(kind, name, namespace), options)

    def path(self, kind: str, name: str = "", namespace: str | None = "default") -> str:
        """Return the path of an object, or without a name of its collection."""
        if kind not in self._resources:
            self._discover()
        if (resource := self._resources.get(kind)) is None:
            raise ApiError(f"the API server has no kind {kind}", status=404)
        scope = f"/namespaces/{quote(namespace, '')}" if resource.namespaced and namespace else ""
        return f"{resource.root}{scope}/{resource.plural}/{quote(name, '')}".rstrip("/")

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Send any request. A JSON reply comes back decoded, any other as text."""
        try:
            reply = self._pool.request(
                method,
                self._url + path,
                body=None if body is None else _encode(body),
                headers={
                    "Authorization": f"Bearer {self._token}",
                    "Content-Type": JSON,
                    **(headers or {}),
                },
            )
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{method} {path}: {error}") from error
        if reply.status >= 400:
            raise error_from(decodable(reply.data), reply.status)
        is_json = reply.headers.get("Content-Type", "").startswith(JSON)
        return json.loads(decodable(reply.data)) if is_json else reply.data.decode(errors="replace")

    def close(self) -> None:
        """Close the connections. A later request opens new ones."""
        self._pool.clear()

    def _object(
        self, method: str, path: str, body: Manifest | None = None, content_type: str = JSON
    ) -> Manifest:
        reply: Manifest = self.request(method, path, body, {"Content-Type": content_type})
        return reply

    def _discover(self) -> None:
        # The core group and preferred versions come first, and so win a kind's bare name.
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    group_name = group["metadata"].get("name", "")
                    api_version = f"{group_name}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", ()):
                        namespaced = entry["scope"] == "Namespaced"
                        resource = _ApiResource(
                            f"{root}/{api_version}", entry["resource"], namespaced
                        )
                        kind = entry["responseKind"]["kind"]
                        self._resources.setdefault(kind, resource)
                        self._resources[f"{api_version}/{kind}"] = resource


def _encode(body: object) -> bytes:
    """Return bytes as they are, and anything else as JSON that is spelt as kubectl does.

    A claim's opaque parameters are stored as sent. If a patch would spell them otherwise, the API
    server refuses it as a change to the immutable spec.
    """
    if isinstance(body, bytes):
        return body
    return json.dumps(body, separators=(",", ":"), sort_keys=True).encode()


def _kind_of(manifest: Manifest) -> str:
    return f"{manifest['apiVersion']}/{manifest['kind']}"


def _namespace_of(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("namespace", "default"))
