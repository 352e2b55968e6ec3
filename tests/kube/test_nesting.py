import asyncio
import json

import msgspec
import pytest

from scheduler.kube.client.nesting import decodable
from scheduler.kube.watch.reflector import Reflector
from scheduler.kube.writes.binding import Bound
from scheduler.model.kinds import POD
from testkit.manifests import pod
from tests.kube.harness import BINDING, connect, until, writing

DEEP = b'{"f:a":' * 9000 + b"{}" + b"}" * 9000


def test_what_surrounds_a_deep_value_is_kept():
    text = 'a "quoted" }] and a backslash \\'
    quoted = json.dumps(text).encode()
    deep = b"[" * 50_000 + quoted + b"]" * 50_000
    decoded = msgspec.json.decode(decodable(b"[%b]" % b",".join([quoted, deep] * 20 + [b"7"])))
    assert decoded[::2] == [*[text] * 20, 7]


def test_a_deep_reply_that_breaks_off_is_an_ordinary_error():
    with pytest.raises(msgspec.DecodeError):
        msgspec.json.decode(decodable(b"[" * 50_000))


async def test_a_pod_with_very_deep_managed_fields_is_listed_watched_and_bound(proxy, cluster):
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    metadata = {"managedFields": [{**entry, "fieldsV1": msgspec.Raw(DEEP)}]}
    seen = []
    async with connect(proxy.kubeconfig) as client, writing(proxy) as writer:
        stored = await client.send("POST", cluster.path("Pod"), pod("deep", metadata=metadata))
        reflector = Reflector(client, POD, seen.append, seen.remove)
        running = asyncio.create_task(reflector.run())
        try:
            assert b'{"f:a":' * 50 in stored
            await until(lambda: seen)
            proxy.lose_reply("POST", BINDING)
            outcomes = writer.start_bind(seen[0])
            assert await until(lambda: outcomes) == [Bound("node-1")]
            await until(lambda: seen[-1].node_name)
            assert seen[-1].spec == seen[0].spec
            assert not seen[-1].spec.unevaluated
        finally:
            running.cancel()
