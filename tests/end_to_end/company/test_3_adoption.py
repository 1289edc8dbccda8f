"""`existing`, on things that were made by hand."""

import pytest

pytestmark = pytest.mark.slow

ZONE, SUBNET = "us-east-2a", "subnet-0aa11bb22cc33dd44"
THEIRS = [{"Key": "Name", "Value": "precious"}, {"Key": "backup", "Value": "nightly"}]


@pytest.fixture(scope="module")
def repo(company):
    company.yard("destroy", "dev", "ebs-storage", "--sandbox", "--yes")
    company.set("ebs-storage", {"volumes": None, "hosts": None})
    company.key = company.aws("kms").create_key()["KeyMetadata"]["Arn"]
    company.first, company.second = new_volume(company), new_volume(company)
    return company


def new_volume(repo, **more):
    shape = {"Size": 200, "VolumeType": "gp3", "Throughput": 125, "Encrypted": True, "KmsKeyId": repo.key} | more
    tags = [{"ResourceType": "volume", "Tags": THEIRS}]
    given = {key: value for key, value in shape.items() if value}
    return repo.aws("ec2").create_volume(AvailabilityZone=ZONE, TagSpecifications=tags, **given)["VolumeId"]


def live(repo, volume):
    [found] = repo.aws("ec2").describe_volumes(VolumeIds=[volume])["Volumes"]
    return found | {"Tags": {tag["Key"]: tag["Value"] for tag in found["Tags"]}}


def adopt(repo, volume, **more):
    repo.set("ebs-storage", {"volumes": {"corpus": {"existing": volume, "size": "200Gi", "zone": ZONE} | more}})


def settle(repo, project):
    """An old CLI only imports in the first deploy."""
    repo.pulumi(project, "up", "--yes", "--skip-preview")
    report = repo.yard_json("up", "dev", project, "--sandbox", "--yes")["stacks"][0]
    assert {step["op"] for step in report["steps"]} <= {"update"}
    repo.pulumi(project, "preview", "--expect-no-changes")


def test_what_cannot_be_adopted_is_refused_with_the_fields_that_differ(repo):
    adopt(repo, new_volume(repo, Size=300, Encrypted=False, KmsKeyId=None))
    [error] = repo.yard_json("preview", "dev", "ebs-storage", "--sandbox", status=1)["stacks"][0]["errors"]
    assert "size: 300Gi in AWS, 200Gi here\n  encrypted: false in AWS, true here\n" in error
    assert "Traceback" not in error


def test_volume_keeps_its_id_its_key_and_its_tags_and_can_then_grow(repo):
    adopt(repo, repo.first, snapshots={"keep": 3})
    steps = repo.yard_json("preview", "dev", "ebs-storage", "--sandbox")["stacks"][0]["steps"]
    assert "import" in [step["op"] for step in steps if step["type"].endswith(":Volume")]
    settle(repo, "ebs-storage")
    adopt(repo, repo.first, snapshots={"keep": 3}, size="300Gi")
    repo.pulumi("ebs-storage", "up", "--yes", "--skip-preview")
    found = live(repo, repo.first)
    assert (found["Size"], found["KmsKeyId"]) == (300, repo.key)
    assert found["Tags"].items() >= {"Name": "precious", "backup": "nightly", "project": "ebs-storage"}.items()
    assert "gpuyard:snapshots" in found["Tags"]
    repo.yard("drift", "dev", "ebs-storage", "--sandbox")


def test_changing_or_removing_the_id_is_refused_and_even_when_allowed_deletes_nothing(repo):
    for volume, left in ((repo.second, repo.first), (None, repo.second)):
        adopt(repo, volume)
        assert f"{left} would stay in the cloud" in repo.pulumi("ebs-storage", "up", "--yes", fails=True)
        repo.yard("up", "dev", "ebs-storage", "--sandbox", "--yes", status=1)
        repo.yard("up", "dev", "ebs-storage", "--sandbox", "--yes", "--allow-destroy", "ebs-storage/corpus")
        assert live(repo, left)["State"] == "available"


def test_volume_cannot_be_adopted_under_one_name_and_deleted_under_another(repo):
    [own] = repo.yard_json("outputs", "dev", "ebs-storage", "--sandbox")["stacks"][0]["outputs"][
        "ebs_volume_ids"
    ].values()
    repo.set("ebs-storage", {"volumes": {"moved": {"existing": own, "size": "200Gi", "zone": ZONE}}})
    by_yard = repo.yard(
        "up", "dev", "ebs-storage", "--sandbox", "--yes", "--allow-destroy", "ebs-storage/corpus", status=1
    )
    by_pulumi = repo.pulumi("ebs-storage", "up", "--yes", fails=True, allow="ebs-storage/corpus")
    assert all(f"moved would adopt {own}, which would then be deleted" in each for each in (by_yard.stdout, by_pulumi))


def test_file_systems_keep_their_clients_and_outlast_a_destroy(repo):
    efs, fsx, ec2 = map(repo.aws, ("efs", "fsx", "ec2"))
    vpc = ec2.describe_subnets(SubnetIds=[SUBNET])["Subnets"][0]["VpcId"]
    group = ec2.create_security_group(GroupName="servers", Description="Theirs", VpcId=vpc)["GroupId"]
    home = efs.create_file_system(Encrypted=True, KmsKeyId=repo.key, Tags=THEIRS, Backup=True)["FileSystemId"]
    target = efs.create_mount_target(FileSystemId=home, SubnetId=SUBNET, SecurityGroups=[group])["MountTargetId"]
    lustre = {"DeploymentType": "PERSISTENT_2", "PerUnitStorageThroughput": 250, "AutomaticBackupRetentionDays": 90}
    work = fsx.create_file_system(
        FileSystemType="LUSTRE",
        StorageCapacity=1200,
        StorageType="SSD",
        SubnetIds=[SUBNET],
        SecurityGroupIds=[group],
        KmsKeyId=repo.key,
        LustreConfiguration=lustre | {"DataCompressionType": "NONE"},
    )["FileSystem"]["FileSystemId"]
    (repo.root / "projects/file-systems/Pulumi.dev.yaml").write_text("config: {}\n")
    declared = {
        "home": {"kind": "efs", "existing": home, "backups": False},
        "work": {"kind": "lustre", "existing": work, "size": "1200Gi", "zone": ZONE},
    }
    repo.set("file-systems", {"fileSystems": declared})
    assert "keepBackups: 90d in AWS, 35d here" in repo.pulumi("file-systems", "preview", fails=True)
    repo.set("file-systems", {"fileSystems.work.keepBackups": "90d"})
    [stack] = repo.yard_json("preview", "dev", "file-systems", "--sandbox")["stacks"]
    assert any(f"{home} has mount targets" in each for each in stack["warnings"])
    settle(repo, "file-systems")
    [rules] = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    assert sorted(rule["FromPort"] for rule in rules["IpPermissions"]) == [988, 1018]
    repo.yard("destroy", "dev", "file-systems", "--sandbox", "--yes")
    assert [each["MountTargetId"] for each in efs.describe_mount_targets(FileSystemId=home)["MountTargets"]] == [target]
    assert efs.describe_backup_policy(FileSystemId=home)["BackupPolicy"]["Status"] == "ENABLED"
    assert fsx.describe_file_systems(FileSystemIds=[work])["FileSystems"][0]["KmsKeyId"] == repo.key


def test_ids_of_a_real_account_can_be_rehearsed(repo):
    ids = {"home": "fs-0123456789abcdef0", "work": "fs-0123456789abcdef1"}
    repo.set("file-systems", {f"fileSystems.{name}.existing": id_ for name, id_ in ids.items()})
    repo.set("ebs-storage", {"volumes": {"corpus": {"size": "200Gi", "zone": ZONE}}})
    repo.set("ebs-storage", {"volumes.more": {"existing": "vol-0123456789abcdef0", "size": "1Ti", "zone": ZONE}})
    report = repo.yard_json("up", "dev", "file-systems", "ebs-storage", "--sandbox", "--yes")
    steps = [step for stack in report["stacks"] for step in stack["steps"]]
    assert sorted(step["name"] for step in steps if step["op"] == "import") == ["home", "more", "work"]
    assert len(repo.aws("efs").describe_mount_targets(FileSystemId=ids["home"])["MountTargets"]) == 2
