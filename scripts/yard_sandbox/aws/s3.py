"""S3: tags given when a bucket is made, and bucket policies that are kept but not enforced."""

from typing import Any
from xml.etree import ElementTree

from moto.iam.access_control import PermissionResult
from moto.s3.models import FakeBucket
from moto.s3.responses import S3Response

from yard_sandbox.aws.patches import Method, added_to, around


@around(S3Response)
def _bucket_response_put(self: Any, original: Method, request: Any, bucket_name: str, *args: Any) -> Any:
    answer = original(request, bucket_name, *args)
    if self.data.get("Action") == "CreateBucket" and self.body:
        tags = ElementTree.fromstring(self.body).findall(".//{*}Tag")
        given = {tag.findtext("{*}Key"): tag.findtext("{*}Value") for tag in tags}
        if given:
            self.backend.put_bucket_tagging(bucket_name, given)
    return answer


@added_to(FakeBucket)
def get_permission(self: Any, action: str, resource: str) -> PermissionResult:
    """Enforces no policy. moto takes any condition for a denial, and the sandbox has no TLS to meet ours with."""
    return PermissionResult.NEUTRAL
