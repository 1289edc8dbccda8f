config:
  network:aws:
    vpcId: vpc-0f1e2d3c4b5a69788
    subnets: {us-east-2a: subnet-0aa11bb22cc33dd44, us-east-2b: subnet-0b2c3d4e5f6071829}
