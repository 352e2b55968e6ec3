"""Writes the table of fields from a real API server: `python -m tests.advice.openapi`."""

import json

from scheduler.manifests.schema import TABLE
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.snapshot.kinds import LISTED, PARTLY_READ

SCALARS = {
    "Quantity": "quantity",
    "IntOrString": "intOrString",
    "Time": "time",
    "MicroTime": "time",
}
OPAQUE = {"FieldsV1", "RawExtension"}
#: It shares its name with a kind.
RENAMED = {"io.k8s.api.core.v1.ResourceClaim": "ContainerResourceClaim"}


def table(client):
    reply = client.request("GET", "/openapi/v2", headers={"Accept": "application/json"})
    definitions, types, full_names = reply["definitions"], {}, {}

    def named(full_name):
        name = RENAMED.get(full_name, full_name.rpartition(".")[2])
        if (stable := full_name.replace(".resource.v1alpha3.", ".resource.v1.")) in definitions:
            full_name = stable
        if name in SCALARS or name in OPAQUE:
            return SCALARS.get(name, "any")
        assert full_names.setdefault(name, full_name) == full_name, f"two types are called {name}"
        if name not in types:
            types[name] = {}
            properties = definitions[full_name].get("properties", {})
            types[name] = {field: spell(schema) for field, schema in sorted(properties.items())}
        return name

    def spell(schema):
        if "$ref" in schema:
            return named(schema["$ref"].rpartition("/")[2])
        if "enum" in schema:
            return "|" + "|".join(filter(None, schema["enum"]))
        if schema["type"] == "array":
            return "[]" + spell(schema["items"])
        if schema["type"] == "object":
            return "{}" + spell(schema["additionalProperties"])
        return schema["format"] if schema["type"] == "integer" else schema["type"]

    for full_name, definition in definitions.items():
        for served in definition.get("x-kubernetes-group-version-kind", ()):
            api_version = f"{served['group']}/{served['version']}".lstrip("/")
            kind = LISTED.get(served["kind"])
            versions = [each.api_version for each in kind.versions] if kind else []
            if api_version in versions and kind.name not in PARTLY_READ:
                named(full_name)
    return dict(sorted(types.items()))


if __name__ == "__main__":
    with ControlPlane() as plane:
        rows = [f'"{name}": {json.dumps(fields)}' for name, fields in table(plane.client).items()]
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
