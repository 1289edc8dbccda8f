config:
  ec2-asg:fleets:
    notebooks:
      team: vision
      instanceTypes: [g6.xlarge]
      machineImage: ami-0fedcba9876543210
      minHosts: 0
      maxHosts: 2
      scaleOn: schedule
      schedule:
        morning: {cron: "0 8 * * 1-5", hosts: 1}
        evening: {cron: "0 20 * * *", hosts: 0}
