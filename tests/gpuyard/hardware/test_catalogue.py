import pytest

from gpuyard.hardware import Catalogue, HardwareSettings
from gpuyard.hardware.offerings import ec2_offering_problems
from gpuyard.hardware.tables import DATA, dates, table
from gpuyard.settings.validation import validate

BUNDLED = Catalogue()


def with_additions(**sections):
    return Catalogue(HardwareSettings.model_validate(sections))


@pytest.mark.parametrize(("name", "gpus"), [("g5.xlarge", 1), ("g5.12xlarge", 4), ("g5.16xlarge", 1), ("m5.large", 0)])
def test_size_does_not_give_the_gpu_count(name, gpus):
    assert BUNDLED.ec2(name).gpus == gpus


@pytest.mark.parametrize(
    ("name", "cards"),
    [("p4d.24xlarge", 4), ("p5.48xlarge", 32), ("p5en.48xlarge", 16), ("p6-b200.48xlarge", 8), ("g5.xlarge", 0)],
)
def test_efa_cards_follow_the_type(name, cards):
    assert BUNDLED.ec2(name).efa_cards == cards


def test_first_card_of_p6_b300_takes_no_efa():
    assert BUNDLED.ec2("p6-b300.48xlarge").efa_card_indexes == tuple(range(1, 17))


def test_g5g_is_arm():
    assert {machine.architecture for machine in BUNDLED.ec2_family("g5g")} == {"arm64"}
    assert {machine.architecture for machine in BUNDLED.ec2_family("g5")} == {"x86_64"}


def test_every_type_is_whole_and_offers_less_than_its_nominal_size():
    for machine in map(BUNDLED.ec2, BUNDLED.ec2_names()):
        assert 0 < machine.usable_memory_mib < machine.memory_mib, machine
        assert bool(machine.gpus) == bool(machine.gpu_model) == bool(machine.gpu_memory_mib), machine
        assert all(index < machine.network_cards for index in machine.efa_card_indexes), machine
    for machine in map(BUNDLED.gce, BUNDLED.gce_names()):
        assert 0 < machine.allocatable_memory_mib < machine.memory_mib, machine
        assert 0 < machine.allocatable_cpus < machine.vcpus, machine
        assert bool(machine.gpus) == bool(machine.accelerator), machine


def test_every_price_is_above_zero_and_belongs_to_a_known_type():
    for prices, find in (("ec2-prices", BUNDLED.ec2), ("gce-offers", BUNDLED.gce)):
        for name in table(prices).names():
            assert all(price > 0 for price in (*find(name).on_demand_prices.values(), *find(name).spot_prices.values()))


def test_every_table_is_dated():
    assert dates().keys() == {path.stem for path in DATA.glob("*.csv")}


def test_unknown_is_none_and_never_zero_or_empty():
    machine = BUNDLED.ec2("g5.xlarge")
    assert (machine.price("af-south-1"), machine.zones("xx-north-9")) == (None, None)
    assert (BUNDLED.ec2("g5.huge"), BUNDLED.price("nat_gateway", "af-south-1")) == (None, None)


def test_us_central1_f_has_no_g2():
    assert BUNDLED.gce("g2-standard-8").zones("us-central1") == ("us-central1-a", "us-central1-b", "us-central1-c")


def test_correction_keeps_the_rest_of_a_type_and_stays_in_its_environment():
    changed = with_additions(ec2={"g5.xlarge": {"usdPerHour": 0.5, "zones": "us-west-2d"}}).ec2("g5.xlarge")
    assert (changed.price("us-west-2"), changed.zones("us-west-2"), changed.gpus) == (0.5, ("us-west-2d",), 1)
    assert changed.zones("us-east-1") == BUNDLED.ec2("g5.xlarge").zones("us-east-1")
    assert BUNDLED.ec2("g5.xlarge").price("us-west-2") == 1.006


def test_new_type_needs_only_its_shape():
    shape = {"vcpus": 192, "memory": "2Ti", "gpus": 8, "efaCards": 2, "networkCards": 3}
    (added,) = with_additions(ec2={"p9.48xlarge": shape}).ec2_family("p9")
    assert (added.gpu_maker, added.efa_card_indexes, added.memory_mib) == ("NVIDIA", (1, 2), 2 * 1024 * 1024)


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"ec2": {"g5.xlrge": {"usdPerHour": 1}}}, 'did you mean "g5.xlarge"'),
        ({"gce": {"a9-big-8g": {"vcpus": 8, "memory": "1Ti", "gpus": 8}}}, "give its accelerator"),
        ({"prices": {"nat": 1}}, "nat_gateway"),
        ({"ec2": {"g5": {"usdPerHour": 1}}}, "such as g5.xlarge"),
        ({"ec2": {"g5.xlarge": {"zones": "us-west-2"}}}, "such as us-west-2a"),
        ({"ec2": {"g5.xlarge": {"gpuMaker": "Intel"}}}, "NVIDIA"),
    ],
)
def test_addition_at_fault_is_refused_with_its_fix(section, words):
    (problem,) = validate(HardwareSettings, section).problems
    assert words in problem.message


def test_fixed_words_and_zones_take_any_letter_case():
    entry = {"architecture": "ARM64", "gpuMaker": "nvidia", "zones": "US-West-2A"}
    changed = with_additions(ec2={"g5.xlarge": entry}).ec2("g5.xlarge")
    assert (changed.architecture, changed.gpu_maker, changed.zones("us-west-2")) == ("arm64", "NVIDIA", ("us-west-2a",))


def test_missing_region_is_an_error_and_a_missing_zone_only_a_warning():
    machine = with_additions(ec2={"g5.xlarge": {"zones": "us-west-2b"}}).ec2("g5.xlarge")
    assert [each.warning for each in ec2_offering_problems((), machine, "us-west-2", ["us-west-2a"])] == [True]
    assert not list(ec2_offering_problems((), machine, "us-west-2", ["us-west-2a", "us-west-2b"]))
    assert [each.warning for each in ec2_offering_problems((), BUNDLED.ec2("p4d.24xlarge"), "af-south-1")] == [False]


@pytest.mark.parametrize(
    "name", ["n1-highmem-16", "n2-highmem-16", "n2d-standard-8", "c2-standard-8", "c3-standard-8", "n4-standard-8"]
)
def test_common_google_machines_have_zones_and_a_price(name):
    assert BUNDLED.gce(name).zones("us-central1")
    assert BUNDLED.gce(name).price("us-central1") > 0


def test_type_without_recorded_zones_is_not_said_to_be_offered_nowhere():
    machine = BUNDLED.ec2("g4ad.2xlarge")
    assert (machine.gpu_maker, machine.zones("us-west-2")) == ("AMD", None)


def test_suggestions_stay_in_the_family():
    assert {name.partition("-")[0] for name in BUNDLED.gce_names_like("n2-highmem-17")} == {"n2"}
    assert not any(BUNDLED.gce(name).gpus for name in BUNDLED.gce_names_like("n9-highmem-16"))
    assert BUNDLED.ec2_names_like("G5.huge") == sorted(each.name for each in BUNDLED.ec2_family("g5"))
