import pytest

from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._hardware.disks import StorageClass, boot_disk, own_disk
from kuberay_nb._hardware.landing import Needs
from kuberay_nb._hardware.prices import LIST_PRICES, Prices


def on(machine):
    return Needs({"node.kubernetes.io/instance-type": machine or "of-no-known-kind"})


def disk(disk_type, gibibytes, machine=None, prices=LIST_PRICES, pods=1):
    return own_disk(gibibytes * GIB, StorageClass("fast", disk_type), on(machine), pods, prices)


@pytest.mark.parametrize(
    ("disk_type", "gibibytes", "machine", "mibps", "capped"),
    [
        ("pd-standard", 1000, None, 120, False),
        ("pd-standard", 10_000, None, 400, False),
        ("pd-balanced", 500, None, 280, False),
        ("pd-ssd", 500, None, 480, False),
        ("pd-balanced", 10_000, "ct5p-hightpu-4t", 1200, False),
        ("hyperdisk-balanced", 100, "ct6e-standard-1t", 290, False),
        ("hyperdisk-balanced", 2000, "ct6e-standard-1t", 1200, True),
        ("hyperdisk-balanced", 2000, "tpu7x-standard-4t", 2400, False),
        ("pd-ssd", 10_000, "e2-standard-4", 240, True),
        ("pd-ssd", 10_000, "e2-standard-8", 800, True),
        ("pd-ssd", 10_000, "e2-standard-16", 1000, True),
        ("pd-ssd", 10_000, "n2-custom-10-20480", 800, True),
        ("pd-ssd", 10_000, "g2-standard-12", 800, True),
        ("pd-ssd", 10_000, "c2d-standard-56", 245, True),
        ("pd-ssd", 10_000, "c3-standard-8", 240, True),
        ("pd-ssd", 10_000, "c3-standard-22", 800, True),
        ("hyperdisk-balanced", 2000, "n4-standard-8", 480, True),
        ("hyperdisk-balanced", 2000, "n4-standard-16", 1200, True),
        ("hyperdisk-balanced", 2000, "n4-standard-32", 1600, True),
        ("dynamic", 100, "ct6e-standard-4t", 290, False),
    ],
)
def test_speed_grows_with_size_up_to_a_cap(disk_type, gibibytes, machine, mibps, capped):
    found = disk(disk_type, gibibytes, machine)
    assert found.bytes_per_second == pytest.approx(mibps * MIB)
    assert found.capped_by == (machine if capped else None)


@pytest.mark.parametrize(
    ("disk_type", "gibibytes", "mibps"),
    [
        ("pd-balanced", 100, (140 + 0.28 * 800) / 8),
        ("pd-ssd", 5000, 1200 / 8),
        ("hyperdisk-balanced", 100, 290),
        ("hyperdisk-balanced", 5000, 4800 / 8),
    ],
)
def test_pods_on_one_machine_share_its_speed(disk_type, gibibytes, mibps):
    found = disk(disk_type, gibibytes, "a3-highgpu-8g", pods=8)
    assert found.bytes_per_second == pytest.approx(mibps * MIB)


def test_other_storage_has_no_speed_and_only_the_price_it_is_given():
    assert (disk(None, 730).bytes_per_second, disk(None, 730).usd_per_hour) == (None, None)
    assert disk(None, 730, prices=Prices(disk={"fast": 0.5})).usd_per_hour == pytest.approx(0.5)


@pytest.mark.parametrize("gibibytes", [11, 43, 45, 120, 1500])
def test_a_boot_disk_leaves_room_after_what_gke_keeps(gibibytes):
    boot = boot_disk(gibibytes * GIB, on(None), 1, LIST_PRICES)
    size = boot.size_bytes / GIB
    left = 0.9 * 0.9425 * size - min(0.5 * size, 0.35 * size + 6, 100)
    assert left >= gibibytes
    assert size == 100 or left < 1.05 * gibibytes
    assert boot.usd_per_hour == pytest.approx((size - 100) * 0.10 / 730)
