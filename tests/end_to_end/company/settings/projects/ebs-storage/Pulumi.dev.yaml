config:
  ebs-storage:volumes:
    corpus: {size: 1Ti, zone: us-east-2a, restoreFrom: snap-0123abcd4567ef890}
  ebs-storage:hosts:
    librarian: {team: speech, instanceType: m7i.2xlarge, mounts: {corpus: /data}}
