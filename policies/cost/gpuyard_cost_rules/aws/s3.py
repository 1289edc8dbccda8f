"""S3"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.s3.Bucket"), advisory=True, whole_stack=True)
def unfinished_uploads_are_cleaned_up(bucket: Resource) -> Iterator[str]:
    """A host that is reclaimed in mid-checkpoint leaves parts that are billed, and that no listing of objects shows."""
    inline = [each for each in bucket["lifecycleRules"].items() if each["enabled"].flag()]
    aborts = [each["abortIncompleteMultipartUploadDays"] for each in inline]
    for lifecycle in bucket.referrers("aws.s3.BucketLifecycleConfiguration", "bucket"):
        rules = lifecycle["rules"].items()
        aborts += [each["abortIncompleteMultipartUpload"] for each in rules if each["status"].word() == "enabled"]
    if not any(abort.given for abort in aborts):
        yield "The bucket keeps unfinished uploads for ever. Add a lifecycle rule with abortIncompleteMultipartUpload."
