"""SQS: redrive policies in the compact form that AWS returns and the provider compares with."""

import json
from typing import Any

from moto.sqs.models import SQSBackend

from yard_sandbox.aws.patches import Method, around


@around(SQSBackend)
def get_queue_attributes(self: Any, original: Method, *args: Any, **kwargs: Any) -> Any:
    attributes = original(*args, **kwargs)
    if policy := attributes.get("RedrivePolicy"):
        attributes["RedrivePolicy"] = json.dumps(json.loads(policy), separators=(",", ":"), sort_keys=True)
    return attributes
