"""Run with `python -m unittest discover policies/company`."""

from pathlib import Path
from unittest import TestCase

from gpuyard.policy.testing import PackTester, declare

pack = PackTester(Path(__file__).parent)


class Volumes(TestCase):
    def test_only_a_very_large_volume_is_reported(self) -> None:
        assert pack.violations("volumes-are-at-most-16-tib", declare("aws.ebs.Volume", size=20000))
        assert not pack.violations("volumes-are-at-most-16-tib", declare("aws.ebs.Volume", size=500))
