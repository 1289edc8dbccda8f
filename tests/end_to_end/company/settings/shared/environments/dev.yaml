aws:
  account: "777788889999"
  region: us-east-2
  permissionsBoundary: arn:aws:iam::777788889999:policy/guard/boundary
  assumeRole: arn:aws:iam::777788889999:role/platform-deploy
prefix: orbit
tags: {owner: ml-platform, cost-center: research}
budget: {maxUsdPerHour: 250}
teams:
  vision:
    gpuQuota: 16
    members: ["sso:VisionResearchers"]
    reads: [s3://orbit-data/photos]
    writes: [s3://orbit-out/vision]
    policies: ["arn:aws:iam::777788889999:policy/feature-store-read"]
  speech:
    gpuQuota: 8
    members: ["sso:SpeechResearchers"]
    reads: [s3://orbit-data/calls]
