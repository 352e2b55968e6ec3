"""A small synchronous client of an API server. Objects are plain dicts, addressed by kind."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from scheduler.kube.client.nesting import shallow

Manifest = dict[str, Any]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_DISCOVERY = f"{JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


@dataclass(frozen=True)
class _Resource:
    root: str
    plural: str
    namespaced: bool


class Client:
    """Threads may share one. A server that cannot be reached raises ConnectionError.

    A kind is named alone (`Deployment`), or with its API version where two groups have it
    (`events.k8s.io/v1/Event`). The namespace is ignored for kinds that have none.
    """

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self._url = url
        self._token = token
        self._pool = urllib3.PoolManager(
            ca_certs=str(ca_file), maxsize=16, retries=False, timeout=90
        )
        self._resources: dict[str, _Resource] = {}

    def create(self, manifest: Manifest) -> Manifest:
        """Create an object. A misspelt field is an error, not dropped in silence."""
        path = self.path(_kind_of(manifest), namespace=_namespace_of(manifest))
        return self._object("POST", f"{path}?fieldValidation=Strict", manifest)

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        return self._object("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str = "default") -> Manifest | None:
        """Like `get`, but None for an object that does not exist."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = "default", *, labels: str = "", fields: str = ""
    ) -> list[Manifest]:
        """The objects that match the selectors; in all namespaces if `namespace` is None."""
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
        """By default a merge patch: None removes a key, and a list replaces the whole list."""
        path = f"{self.path(kind, name, namespace)}/{subresource}".rstrip("/")
        return self._object("PATCH", f"{path}?fieldValidation=Strict", patch, content_type)

    def patch_status(
        self, kind: str, name: str, status: Manifest, namespace: str = "default"
    ) -> Manifest:
        return self.patch(kind, name, {"status": status}, namespace, subresource="status")

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace: int | None = None
    ) -> None:
        """Delete an object. A bound pod waits for its kubelet, unless `grace` is 0."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        self.request("DELETE", self.path(kind, name, namespace), options)

    def path(self, kind: str, name: str = "", namespace: str | None = "default") -> str:
        """The path of an object, or without a name of its collection."""
        if kind not in self._resources:
            self._discover()
        if (resource := self._resources.get(kind)) is None:
            raise ApiError(404, f"the API server has no kind {kind}")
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
                body=None if body is None else json.dumps(body).encode(),
                headers={
                    "Authorization": f"Bearer {self._token}",
                    "Content-Type": JSON,
                    **(headers or {}),
                },
            )
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{method} {path}: {error}") from error
        is_json = reply.headers.get("Content-Type", "").startswith(JSON)
        content: Any = (
            json.loads(shallow(reply.data)) if is_json else reply.data.decode(errors="replace")
        )
        if reply.status >= 400:
            raise ApiError(reply.status, content.get("message", "") if is_json else content)
        return content

    def close(self) -> None:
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
                        resource = _Resource(f"{root}/{api_version}", entry["resource"], namespaced)
                        kind = entry["responseKind"]["kind"]
                        self._resources.setdefault(kind, resource)
                        self._resources[f"{api_version}/{kind}"] = resource


def _kind_of(manifest: Manifest) -> str:
    return f"{manifest['apiVersion']}/{manifest['kind']}"


def _namespace_of(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("namespace", "default"))
