import csv
import json
import runpy
import shutil
from datetime import date

import pytest
import typer
from botocore.awsrequest import AWSResponse
from typer.testing import CliRunner

from gpuyard.hardware.tables import DATA
from support.accounts import mocked_account
from support.programs import ROOT

pytestmark = pytest.mark.slow

script = runpy.run_path(str(ROOT / "scripts/dev/refresh_ec2_catalogue.py"))


@pytest.fixture
def session(monkeypatch):
    with mocked_account(monkeypatch) as session:
        yield session


def rows(folder, name):
    return list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines()))


def answer(session, operation, document, status=200):
    session.events.register(f"before-call.*.{operation}", lambda **_: (AWSResponse("", status, {}, None), document))


def product(name, usd):
    terms = {"OnDemand": {"term": {"priceDimensions": {"hour": {"pricePerUnit": {"USD": usd}}}}}}
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


@pytest.mark.slow
def test_bundled_types_and_zones_are_what_the_script_reads_from_moto(session, tmp_path):
    app = typer.Typer()
    app.command()(script["main"])
    assert CliRunner().invoke(app, ["--region", "us-west-2", "--into", str(tmp_path)]).exit_code == 0
    fresh, bundled = rows(tmp_path, "ec2-types"), {row["name"]: row for row in rows(DATA, "ec2-types")}
    assert len(fresh) > 1000
    assert [row for row in fresh if row != bundled[row["name"]]] == []
    zones = {row["name"]: row["us-west-2"] for row in rows(DATA, "ec2-zones")}
    assert [row for row in rows(tmp_path, "ec2-zones") if row["us-west-2"] != zones[row["name"]]] == []


def test_prices_of_one_region_change_and_all_else_stays(session, tmp_path):
    folder = shutil.copytree(DATA, tmp_path / "data")
    spot = [{"InstanceType": "g5.xlarge", "SpotPrice": price} for price in ("0.4", "0.6", "0.5")]
    answer(session, "DescribeInstanceTypes", {"InstanceTypes": []})
    answer(session, "DescribeInstanceTypeOfferings", {"InstanceTypeOfferings": []})
    answer(session, "DescribeSpotPriceHistory", {"SpotPriceHistory": spot})
    answer(session, "GetProducts", {"PriceList": [product("g5.xlarge", "2.5"), product("p5.48xlarge", "0.00")]})
    script["refresh"](session, ["us-west-2"], folder, with_prices=True, today=date(2027, 1, 2))
    before = rows(DATA, "ec2-prices")
    changed = [tuple(row.values()) for row in rows(folder, "ec2-prices") if row not in before]
    assert changed == [("g5.xlarge", "us-west-2", "2.5", "0.6")]
    assert rows(folder, "ec2-types") == rows(DATA, "ec2-types")
    assert json.loads((folder / "dates.json").read_text())["ec2-prices"] == "2027-01-02 for us-west-2; others older"


def test_failed_call_writes_nothing(session, tmp_path, monkeypatch, capsys):
    answer(session, "DescribeInstanceTypes", {"InstanceTypes": []})
    answer(session, "DescribeInstanceTypeOfferings", {"Error": {"Code": "UnauthorizedOperation"}}, 403)
    monkeypatch.setattr("boto3.Session", lambda: session)
    with pytest.raises(typer.Exit):
        script["main"](["us-west-2"], into=tmp_path)
    assert "Nothing was written" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
