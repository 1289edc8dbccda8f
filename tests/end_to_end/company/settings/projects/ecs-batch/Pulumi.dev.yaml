config:
  ecs-batch:pools:
    l4-spot: {instanceTypes: [g6.xlarge, g6.2xlarge], capacity: spot, maxGpus: 8}
    speech-only: {instanceTypes: [g5.2xlarge], maxGpus: 4, teams: [speech]}
  ecs-batch:queues:
    default: {pools: [l4-spot]}
    speech: {pools: [speech-only]}
  ecs-batch:jobs:
    train:
      team: vision
      image: 777788889999.dkr.ecr.us-east-2.amazonaws.com/orbit-dev/train:1.0.0
      command: [python, train.py]
      gpus: 1
      timeout: 4h
    transcribe:
      team: speech
      queue: speech
      image: 777788889999.dkr.ecr.us-east-2.amazonaws.com/orbit-dev/train:1.0.0
      command: [python, transcribe.py]
      gpus: 1
      timeout: 2h
