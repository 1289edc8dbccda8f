name: standalone-pool
description: A GPU pool of AWS Batch, in a Pulumi program that is in no gpuyard repo.
runtime: python
