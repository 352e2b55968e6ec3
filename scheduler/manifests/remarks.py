"""What there is to say about files, besides the objects that were read from them."""

from dataclasses import dataclass, field

from scheduler.manifests.custom import Resource
from scheduler.snapshot.objects import Ref


@dataclass
class Remarks:
    #: A sentence each, on what was read but may not be what its author meant.
    warnings: list[str] = field(default_factory=list)
    #: The custom resources that were passed over, each with whether it looks as if it makes pods.
    not_judged: dict[Resource, bool] = field(default_factory=dict)
    #: The other custom resources, each with the built-in objects that stand for it.
    judged_as: dict[Resource, list[Ref]] = field(default_factory=dict)
