from unittest.mock import Mock

from pulumi.runtime.proto import provider_pb2, status_pb2

from gpuyard.properties.structs import to_struct
from yard_sandbox.kube.plugin.objects import NotReady
from yard_sandbox.kube.plugin.provider import Provider

JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "namespace": "ml"}}


def test_job_that_fails_while_pulumi_waits_stays_in_the_state():
    provider, context = Provider(kubeconfig=None), Mock()
    provider._objects = Mock(create=Mock(return_value=JOB), when_ready=Mock(side_effect=NotReady("It failed.")))
    urn = "urn:pulumi:dev::jobs::kubernetes:batch/v1:Job::train"
    provider.Create(provider_pb2.CreateRequest(urn=urn, properties=to_struct(JOB)), context)
    assert context.abort.call_args.args[1] == "It failed."
    [(_, encoded)] = context.set_trailing_metadata.call_args.args[0]
    made = provider_pb2.ErrorResourceInitFailed()
    assert status_pb2.Status.FromString(encoded).details[0].Unpack(made)
    assert made.id == "ml/train"
