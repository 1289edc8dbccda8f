"""Properties that hold for every rule, checked by damaging and multiplying the rules' own cases."""

import cProfile
import json
import pstats
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.policy.host.evaluation import RULE_FAILED
from gpuyard.policy.host.findings import Kind, classify
from gpuyard.policy.host.sdks import blocks_of
from gpuyard.policy.resources.values import UNKNOWN, Secret
from gpuyard.policy.testing import evaluate
from support.policies import Declared, Ref, findings, only, reports
from support.rule_cases import CASES

pytestmark = pytest.mark.slow


def listed(case):
    return [case.resources] if isinstance(case.resources, Declared) else list(case.resources)


def variants(value, junk, into_text=True):
    """`value` with each of its parts in turn replaced by `junk`, those inside JSON text included."""
    if isinstance(value, dict):
        for key, item in value.items():
            if item is not None:
                yield from (value | {key: each} for each in (junk, *variants(item, junk, into_text)))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            for each in (junk, *variants(item, junk, into_text)):
                yield [*value[:index], each, *value[index + 1 :]]
    elif into_text and isinstance(value, str) and value[:1] in ("{", "["):
        yield from (json.dumps(each, default=str) for each in variants(json.loads(value), junk))


def damaged(case, junk, into_text=True):
    resources = listed(case)
    for index, resource in enumerate(resources[:5]):
        for inputs in variants(resource.inputs, junk, into_text):
            yield [*resources[:index], replace(resource, inputs=inputs), *resources[index + 1 :]]


SCALARS = st.one_of(
    st.sampled_from(
        [None, UNKNOWN, True, False, -1, 0, 0.5, 1e17, "*", "-1", "nan", "1e999", "/0", "{", "[[]]", "\ud800"]
    ),
    st.floats(),
    st.text(max_size=12),
)
KEYS = st.sampled_from(["type", "value", "name", "spec", "containers", "id", "Effect", "count", "limits"])
JUNK = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3) | st.builds(Secret, inner),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.sampled_from(CASES), JUNK)
def test_no_input_crashes_a_pack_or_makes_a_rule_fail(case, junk):
    for resources in damaged(case, junk):
        assert [report.message for report in reports(resources) if RULE_FAILED in report.message] == []


# They check how names, ids and ranges are spelt. One that another resource will supply isn't reported as unjudged.
SPELLING_RULES = (
    *("references-are-of-the-right-kind", "names-are-within-their-limits", "managed-policies-are-named-by-their-path"),
    *("iam-documents-are-accepted", "group-rules-are-accepted", "pools-say-where-their-hosts-go"),
    *("instance-settings-are-accepted", "lustre-settings-suit-its-type", "filestore-settings-suit-its-tier"),
    *("bucket-mounts-have-their-sidecar", "volume-handles-have-their-drivers-form", "container-specs-are-accepted"),
    *("node-labels-and-taints-are-accepted", "cluster-settings-go-together", "google-machines-are-offered-as-asked"),
    *("object-names-and-labels-are-accepted", "selectors-match-their-own-pods", "job-policies-are-accepted"),
    *("quotas-and-config-maps-are-accepted", "workload-identities-are-spelt-right", "fixed-words-are-spelt-right"),
    "variables-follow-those-that-they-use",
)


def test_a_mistake_never_hides_behind_an_unknown_value():
    """A tag needs only to exist, so any value will do for it."""
    hidden = [
        (case.rule, resources)
        for case in CASES
        if case.wrong
        and case.rule not in ("tags-say-who-pays", "resources-have-required-tags", *SPELLING_RULES)
        and len(listed(case)) == 1
        for resources in damaged(case, UNKNOWN, into_text=False)
        if not any(findings(resources, case.rule, kind, case.options) for kind in (Kind.VIOLATION, Kind.UNJUDGED))
    ]
    assert hidden == []


def test_notice_names_only_what_its_resource_has_and_no_file_of_ours():
    notices = set()
    for case in {case.rule: case for case in CASES if case.wrong}.values():
        for junk in (UNKNOWN, "zz9.huge"):
            for resources in damaged(case, junk, into_text=False):
                kinds = {each.name: each.kind for each in resources}
                found = (each for each in evaluate(only(case.rule), resources) if each.policy == Kind.UNJUDGED)
                notices |= {(kinds[each.urn], classify(each.policy, each.message)) for each in found}
    assert [finding.message for _, finding in notices if "environment file" in finding.message] == []
    named = {
        (kind, re.split(r"[.\[]", each.unjudged_property)[0])
        for kind, each in notices
        if " " not in each.unjudged_property
    }
    assert named
    assert [
        (kind, key)
        for kind, key in named
        if (blocks := blocks_of(kind)) and not any(key in each.properties for each in blocks)
    ] == []


def renamed(value, prefix):
    if isinstance(value, Ref):
        return Ref(prefix + value.name)
    if isinstance(value, dict):
        return {key: renamed(item, prefix) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [renamed(item, prefix) for item in value]
    return prefix + value if value == "ml" else value


def calls_to_evaluate(copies):
    """One stack with a case of every rule that relates resources to each other, so many times over."""
    related = [*{case.rule: case for case in CASES if 1 < len(listed(case)) < 10 and case.wrong}.values()] * copies
    stack = [
        replace(each, name=f"{number}-{each.name}", inputs=renamed(each.inputs, f"{number}-"))
        for number, case in enumerate(related)
        for each in listed(case)
    ]
    profile = cProfile.Profile()
    profile.runcall(reports, stack)
    return pstats.Stats(profile).total_calls


def test_work_grows_no_faster_than_the_stack():
    assert calls_to_evaluate(4) < 2.1 * calls_to_evaluate(2)
