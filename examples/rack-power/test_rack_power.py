from pathlib import Path

from rack_power import RackPower

from berth_scheduler.testing import schedule

CLUSTER = Path(__file__).with_name("cluster.yaml")


def test_a_gpu_pod_goes_to_the_rack_with_the_most_power():
    assert schedule(RackPower, CLUSTER)["trainer"].node == "gpu-c"


def test_it_waits_while_no_rack_has_enough():
    trainer = schedule(RackPower, CLUSTER, args={"minimum": 5000})["trainer"]
    assert trainer.node is None
    assert "3 node(s) lacked power" in trainer.message
