"""A kind that the gate has not been told about would be deleted without a word."""

import ast
import functools
import importlib

import pulumi
from pulumi.type_token import get_type_token

from gpuyard.changes import cautions, kinds, retention
from gpuyard.policy.resources import kind_of
from gpuyard.runtime import lazy_sdks
from support.file_systems import with_file_systems
from support.programs import ROOT

SDKS = ("pulumi_aws", "pulumi_gcp", "pulumi_kubernetes")
FIX = "Add each to shared/gpuyard/changes/kinds.py, as a holder, a keeper or harmless."


def constructed(source):
    """The kinds whose classes a file calls, whatever settings it takes to get there."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        imported |= {alias.asname or alias.name: within + alias.name for alias in node.names}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        first, *rest = ast.unparse(call.func).split(".")
        sdk, *path = [*imported.get(first, "").split("."), *rest]
        if sdk in SDKS and all(map(str.isidentifier, path)):
            called = functools.reduce(getattr, path, importlib.import_module(sdk))
            is_resource = isinstance(called, type) and issubclass(called, pulumi.Resource)
            if is_resource and not issubclass(called, pulumi.ProviderResource) and (token := get_type_token(called)):
                yield kind_of(token)


def test_gate_knows_every_kind_that_a_project_constructs():
    lazy_sdks.install()
    sources = [*ROOT.glob("projects/**/*.py"), *ROOT.glob("shared/**/*.py")]
    found = {kind for source in sources for kind in constructed(source.read_text())}
    assert found >= {"aws.ebs.Volume", "gcp.container.NodePool", "kubernetes.Job"}
    assert found - kinds.KNOWN == set(), FIX


def test_gate_knows_every_kind_that_the_example_declares_on_kubernetes(yard):
    """A custom resource's kind is an argument, and no class."""
    declared = {each.type for each in with_file_systems(yard).program("k8s-jobs").resources}
    assert {kind_of(token) for token in declared if token.startswith("kubernetes:")} - kinds.KNOWN == set(), FIX


def test_each_kind_is_in_one_list_and_every_keeper_is_read():
    assert len(kinds.KNOWN) == len(kinds.HOLDS) + len(kinds.RETENTION_RULES) + len(kinds.HARMLESS)
    assert kinds.RETENTION_RULES <= retention.CHECKS.keys() <= kinds.KNOWN - kinds.HARMLESS
    assert cautions.CAUTIONS.keys() <= kinds.KNOWN
