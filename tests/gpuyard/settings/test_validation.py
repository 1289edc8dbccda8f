from gpuyard.fields import Count, Section
from gpuyard.settings.validation import validate


class Pool(Section):
    max_gpus: Count


def faults(values):
    return {problem.dotted_key for problem in validate(Pool, values).problems}


def test_misspelt_key_is_not_also_reported_as_missing():
    assert faults({"maxGpu": 1}) == {"maxGpu"}
    assert faults({"colour": 1}) == {"colour", "maxGpus"}


def test_misspelt_key_hides_no_fault_in_the_right_one():
    assert faults({"maxGpu": 1, "maxGpus": -1}) == {"maxGpu", "maxGpus"}
