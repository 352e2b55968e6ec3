"""What a Berth plugin imports. These names keep working from release to release."""

from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.plugin import Plugin
from scheduler.framework.score import Scorer
from scheduler.model.kind import Kind
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster

__all__ = ["Cluster", "Filter", "Kind", "Node", "Plugin", "Pod", "Rejection", "Scorer"]
