config:
  ci-access:repository: orbit-ai/gpu-infra
