import pytest

from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._hardware.disks import StorageClass, boot_disk, own_disk
from kuberay_nb._hardware.prices import LIST_PRICES, Prices
from kuberay_nb._hardware.tpus import MACHINES


def disk(disk_type, gibibytes, machine=None, prices=LIST_PRICES):
    return own_disk(gibibytes * GIB, StorageClass("fast", disk_type), MACHINES.get(machine), prices)


@pytest.mark.parametrize(
    ("disk_type", "gibibytes", "machine", "mibps", "capped"),
    [
        ("pd-standard", 1000, None, 120, False),
        ("pd-standard", 10_000, None, 400, False),
        ("pd-balanced", 500, None, 280, False),
        ("pd-ssd", 500, None, 480, False),
        ("pd-ssd", 10_000, "ct5p-hightpu-4t", 1200, False),
        ("hyperdisk-balanced", 100, "ct6e-standard-1t", 290, False),
        ("hyperdisk-balanced", 2000, "ct6e-standard-1t", 1200, True),
        ("hyperdisk-balanced", 2000, "tpu7x-standard-4t", 2400, False),
        ("dynamic", 100, "ct6e-standard-4t", 290, False),
    ],
)
def test_speed_grows_with_size_up_to_a_cap(disk_type, gibibytes, machine, mibps, capped):
    found = disk(disk_type, gibibytes, machine)
    assert found.bytes_per_second == pytest.approx(mibps * MIB)
    assert found.capped_by == (machine if capped else None)


def test_other_storage_has_no_speed_and_only_the_price_it_is_given():
    assert (disk(None, 730).bytes_per_second, disk(None, 730).usd_per_hour) == (None, None)
    assert disk(None, 730, prices=Prices(disk={"fast": 0.5})).usd_per_hour == pytest.approx(0.5)


@pytest.mark.parametrize("gibibytes", [11, 43, 45, 120, 1500])
def test_a_boot_disk_leaves_room_after_what_gke_keeps(gibibytes):
    boot = boot_disk(gibibytes * GIB, None, LIST_PRICES)
    size = boot.size_bytes / GIB
    left = 0.9 * 0.9425 * size - min(0.5 * size, 0.35 * size + 6, 100)
    assert left >= gibibytes
    assert size == 100 or left < 1.05 * gibibytes
    assert boot.usd_per_hour == pytest.approx((size - 100) * 0.10 / 730)
