import json

from support.policies import Cases, Each, Ref, declare
from support.rule_cases.parts import (
    AWS_POLICIES,
    batch_job,
    box,
    document,
    encoded,
    fleet,
    node_group,
    pool,
    role,
    same,
    service,
    task,
    template,
)

cases = Cases()
add, of, changes = cases.add, cases.of, cases.changes
ARN = "arn:aws:iam::123456789012"
PROFILE = declare("aws.iam.InstanceProfile", "profile", role=Ref("role"))
JOIN, RUN = "service-role/AmazonEC2ContainerServiceforEC2Role", "service-role/AmazonECSTaskExecutionRolePolicy"
PULL = "AmazonEC2ContainerRegistryReadOnly"
THE_ROLE = Ref("role")

for user, service_name in (
    (PROFILE, "ec2"),
    (pool(top={"serviceRole": Ref("role")}), "batch"),
    (pool(spotIamFleetRole=Ref("role")), "spotfleet"),
    (task(executionRoleArn=Ref("role")), "ecs-tasks"),
):
    add(
        "roles-trust-the-service-that-assumes-them",
        same,
        [[user, *role(service_name)]],
        {f"trust {service_name}.amazonaws.com": [user, *role("ecs")]},
    )
add(
    "roles-trust-the-service-that-assumes-them",
    lambda actions: [declare("aws.eks.PodIdentityAssociation", roleArn=Ref("role")), *role("pods.eks", Action=actions)],
    [["sts:AssumeRole", "sts:TagSession"]],
    {"sts:TagSession": ["sts:AssumeRole"]},
)
add("job-roles-trust-ecs", same, [], {"trust ecs-tasks": [batch_job(containerProperties=Ref("role")), *role("batch")]})
add(
    "job-roles-trust-ecs",
    lambda name: [batch_job(box(jobRoleArn=f"{ARN}:role/job")), role(name)[0].having(outputs={"name": "job"})],
    ["ecs-tasks"],
    {"trust ecs-tasks": "batch"},
)
add(
    "service-roles-allow-what-the-service-does",
    lambda policies: [node_group(nodeRoleArn=Ref("role")), *role("ec2", *policies)],
    [("AmazonEKSWorkerNodePolicy", PULL), ("APolicyOfTomorrow",)],
    {
        "Attach AmazonEKSWorkerNodePolicy": Each((), (PULL,)),
        "call ecr:GetAuthorizationToken": ("AmazonEKSWorkerNodePolicy",),
    },
)
of(
    "pools-of-hosts-have-a-profile",
    "aws.batch.ComputeEnvironment",
    "computeResources.type",
    ["FARGATE"],
    {"hosts have no role": Each("EC2", "SPOT")},
)
of("instance-profiles-hold-a-role", "aws.iam.InstanceProfile", "role", [Ref("role")], {"is empty": None})
OWN = declare("aws.iam.RolePolicy", role=Ref("role"), policy=document(Action="ecs:*", Resource="*"))
add(
    "ecs-hosts-may-join-their-cluster",
    lambda roles: [pool(instanceRole=Ref("profile")), PROFILE, *roles],
    [role("ec2", JOIN), [*role(), OWN]],
    {"call ecs:RegisterContainerInstance": Each(role(), role("ec2", RUN))},
)
add(
    "ecs-hosts-may-join-their-cluster",
    lambda profile: [
        fleet(),
        template(userData=encoded("ECS_CLUSTER=a"), iamInstanceProfile=profile),
        PROFILE,
        *role("ec2", JOIN),
    ],
    [{"arn": Ref("profile")}],
    {"have no role": None},
)
LOGS = {"logDriver": "awslogs", "options": {"awslogs-create-group": "true"}}
changes(
    "execution-roles-can-start-the-container",
    lambda given=THE_ROLE, **change: [task(change, executionRoleArn=given), *role("ecs-tasks", RUN)],
    {
        "Set executionRoleArn": {"given": None, "image": "123456789012.dkr.ecr.us-west-2.amazonaws.com/train:1"},
        "call secretsmanager:GetSecretValue": {
            "secrets": [{"valueFrom": "arn:aws:secretsmanager:us-west-2:1:secret:a"}]
        },
        "call ssm:GetParameters": {"secrets": [{"valueFrom": "/token"}]},
        "call logs:CreateLogGroup": {"logConfiguration": LOGS},
    },
    right=[{"given": None}, {"logConfiguration": {"logDriver": "awslogs"}}],
)
add(
    "ecs-exec-has-a-role",
    lambda given: [service(enableExecuteCommand=True), task(taskRoleArn=given), *role("ecs-tasks", RUN)],
    [f"{ARN}:role/elsewhere"],
    {"needs a task role": None, "call ssmmessages:": Ref("role")},
)
changes(
    "iam-documents-are-accepted",
    lambda **change: declare("aws.iam.Policy", policy=document(**{"Action": "s3:GetObject", "Resource": "*"} | change)),
    {
        "has no Resource": {"Resource": None},
        "Resource is my-bucket": {"Resource": "my-bucket"},
        "of 6,144 allowed": {"Resource": [f"arn:aws:s3:::bucket-{number}" for number in range(300)]},
        "has a Principal": {"Principal": "*"},
        "Action is GetObject": {"Action": "GetObject"},
        "no valid Effect": {"Effect": "allow"},
        "Sid is read data": {"Sid": "read data"},
        'key "Conditions"': {"Conditions": {}},
    },
)
add(
    "iam-documents-are-accepted",
    same,
    [role()],
    {
        "has a Resource": role(Resource="*"),
        "The Version": declare("aws.iam.Policy", policy=json.dumps({"Version": "2024-01-01"})),
    },
)
add(
    "bucket-grants-name-the-right-level",
    lambda arns: declare("aws.iam.Policy", policy=document(Action=["s3:GetObject", "s3:ListBucket"], Resource=arns)),
    [["arn:aws:s3:::data", "arn:aws:s3:::data/*"]],
    {"reaches no object": "arn:aws:s3:::data", "can't list the bucket": "arn:aws:s3:::data/*"},
)
of(
    "managed-policies-are-named-by-their-path",
    "aws.iam.RolePolicyAttachment",
    "policyArn",
    [AWS_POLICIES + JOIN, AWS_POLICIES + PULL],
    {
        "in :policy/service-role/": AWS_POLICIES + JOIN.partition("/")[2],
        f"in :policy/{PULL}": f"{AWS_POLICIES}service-role/{PULL}",
        "service-linked role": f"{AWS_POLICIES}aws-service-role/AmazonECSServiceRolePolicy",
    },
)
KIND = "references-are-of-the-right-kind"
add(
    KIND,
    lambda given: pool(instanceRole=given),
    [f"{ARN}:instance-profile/a", "a", Ref("x")],
    {"ARN of an instance profile": f"{ARN}:role/a"},
)
of(KIND, "aws.ec2.Instance", "iamInstanceProfile", ["a"], {"name, not its ARN": f"{ARN}:instance-profile/a"})
of(
    KIND,
    "aws.eks.NodeGroup",
    "nodeRoleArn",
    [f"{ARN}:role/a"],
    {"nodeRoleArn is a.": "a", "nodeRoleArn is arn:": f"{ARN}:instance-profile/a"},
)
of(KIND, "aws.ec2.LaunchTemplate", "vpcSecurityGroupIds", [["sg-0a"]], {"is trainers": ["trainers"]})
of(KIND, "aws.ebs.Volume", "kmsKeyId", ["arn:aws:kms:us-west-2:123456789012:key/a"], {"is alias/a": "alias/a"})
of(KIND, "aws.ebs.Volume", "availabilityZone", ["us-west-2a", "us-west-2-lax-1a"], {"is us-west-2.": "us-west-2"})
changes(
    "containers-refer-to-the-right-kinds",
    lambda **change: batch_job(box(**change)),
    {
        "jobRoleArn is trainer": {"jobRoleArn": "trainer"},
        "image is https://": {"image": "https://registry.example.com/train:1"},
        "names no secret": {"secrets": [{"valueFrom": "arn:aws:s3:::token"}]},
        "fileSystemId is fs-0a.efs": {
            "volumes": [{"efsVolumeConfiguration": {"fileSystemId": "fs-0a.efs.us-west-2.amazonaws.com"}}]
        },
    },
    right=[{"jobRoleArn": f"{ARN}:role/a", "secrets": [{"valueFrom": "/team/token"}]}],
)
add(
    "hosts-are-given-a-profile",
    lambda given: [pool(instanceRole=Ref(given)), PROFILE, *role()],
    ["profile", "elsewhere"],
    {"is given a role": "role"},
)
NAMES = "names-are-within-their-limits"
of(NAMES, "aws.iam.Role", "name", ["a" * 64], {"aa. It takes up to 64": "a" * 65, "is a b": "a b"})
of(NAMES, "aws.batch.JobDefinition", "name", ["train_1"], {"is train.v1": "train.v1"})
of(NAMES, "aws.ec2.SecurityGroup", "description", ["GPU hosts (spot)"], {"is The team's hosts": "The team's hosts"})
of(NAMES, "aws.ecs.CapacityProvider", "name", ["gpus"], {"is ecs-gpus": "ecs-gpus"})
of(NAMES, "gcp.container.NodePool", "name", ["l4"], {"is gpu_pool": "gpu_pool", "aa. It takes up to 40": "a" * 41})
of(NAMES, "gcp.serviceaccount.Account", "accountId", ["trainer"], {"is nodes": "nodes"})
of(
    "google-labels-are-accepted",
    "gcp.compute.Instance",
    "labels",
    [{"team": "a_b"}],
    {"labels.Team": {"Team": "a"}, "labels.team": {"team": "a@b.c"}},
)
of(KIND, "aws.ec2.LaunchTemplate", "vpcSecurityGroupIds", [], {"is empty": [""]})
add(
    "containers-refer-to-the-right-kinds",
    lambda part: batch_job(box(secrets=[{"valueFrom": f"arn:aws:secretsmanager:us-west-2:1:secret:hub-AbCdEf{part}"}])),
    ["", ":token::"],
    {"both colons": ":token"},
)
add(
    "service-roles-allow-what-the-service-does",
    lambda actions: [
        pool(top={"serviceRole": Ref("role")}),
        declare("aws.iam.RolePolicy", role=Ref("role"), policy=document(Action=actions)),
        *role("batch"),
    ],
    ["ecs:*"],
    {"call ecs:DescribeClusters.": ["ecs:CreateCluster", "ecs:DeleteCluster", "ecs:List*", "ecs:R*"]},
)
add(
    "service-roles-allow-what-the-service-does",
    lambda policies: [declare("aws.eks.Cluster", roleArn=Ref("role")), *role("eks", *policies)],
    [["AmazonEKSClusterPolicy"]],
    {"Attach AmazonEKSClusterPolicy": []},
)
add(
    "nodes-may-give-pods-addresses",
    lambda policy: [node_group(nodeRoleArn=Ref("role")), *role("ec2", policy)],
    ["AmazonEKS_CNI_Policy"],
    {"call ec2:AssignPrivateIpAddresses": PULL},
)
add(
    "events-may-start-their-job",
    lambda given: [declare("aws.cloudwatch.EventTarget", batchTarget={"jobName": "a"}, roleArn=given), *role("events")],
    [f"{ARN}:role/elsewhere"],
    {"needs a role": None, "call batch:SubmitJob": Ref("role")},
)
add(
    "references-match-the-names-in-the-stack",
    lambda name: [
        pool(top={"serviceRole": f"{ARN}:role/{name}"}),
        *(
            declare("aws.iam.Role", each, name=each)
            for each in ("batch-service", "trainers-1a2b3c4", "long-named-role-1")
        ),
    ],
    ["batch-service", "another", "long-named-role-2"],
    {'declares "batch-service"': "batch-servce", 'declares "trainers-1a2b3c4"': "trainers"},
)
