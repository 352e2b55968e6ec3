import pytest

from scheduler.model.suggest import did_you_mean

KNOWN = ["name", "weight", "SchedulingGates", "NodeAffinity", "InterPodAffinity"]


@pytest.mark.parametrize(
    ("word", "meant"),
    [("nmae", "name"), ("WEIGHT", "weight"), ("node_affinity", "NodeAffinity")],
)
def test_a_near_miss_gets_a_sentence_to_append(word, meant):
    assert did_you_mean(word, KNOWN) == f' Did you mean "{meant}"?'


@pytest.mark.parametrize("word", ["", "zone", "Coscheduling"])
def test_another_word_gets_nothing(word):
    assert did_you_mean(word, KNOWN) == ""
