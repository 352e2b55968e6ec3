"""Making a generated world's changes on a real API server."""

import copy

_A_DAY = 24 * 60 * 60


class Sender:
    def __init__(self, client):
        self._client = client
        #: The API server's UIDs, by those that the generator made up.
        self._uids = {}

    def send(self, change):
        client, kind, metadata = self._client, change.kind, change.manifest["metadata"]
        name, namespace = metadata["name"], metadata.get("namespace")
        match change.verb:
            case "create":
                stored = client.create(self._with_real_uids(change.manifest))
                if "uid" in metadata:
                    self._uids[metadata["uid"]] = stored["metadata"]["uid"]
                return stored
            case "patch":
                part = change.subresource
                return client.patch(kind, name, change.patch, namespace, subresource=part)
            case "terminate":
                client.delete(kind, name, namespace, grace=_A_DAY)
                return client.get(kind, name, namespace)
            case "delete":
                last = client.get(kind, name, namespace)
                client.delete(kind, name, namespace, grace=0)
                if last["metadata"].get("finalizers"):
                    client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
                return last

    def _with_real_uids(self, manifest):
        manifest = copy.deepcopy(manifest)
        owners = manifest["metadata"].get("ownerReferences", ())
        for reference in (*owners, manifest.get("spec", {}).get("claimRef", {})):
            if reference.get("uid") in self._uids:
                reference["uid"] = self._uids[reference["uid"]]
        return manifest
