"""A watch of pods for a thread of its own."""

from contextlib import aclosing

import msgspec
import uvloop

from benchmarks.side_by_side.api import connect


def watch_pods(kubeconfig, path, see):
    """Call `see(type, pod)` for each event, in the order in which the API server stored them."""

    async def watch():
        query = {"watch": "true", "resourceVersion": "0"}
        async with connect(kubeconfig) as client:
            while True:
                async with aclosing(client.stream(path, query, silence=3600)) as batches:
                    async for lines in batches:
                        for event in map(msgspec.json.decode, filter(None, lines)):
                            pod = event["object"]
                            if event["type"] == "ERROR":
                                raise ConnectionError(f"the watch fell behind: {pod['message']}")
                            query["resourceVersion"] = pod["metadata"]["resourceVersion"]
                            see(event["type"], pod)

    uvloop.run(watch())
