import pytest

from kuberay_nb._ray.serve import batches_of

BOUNDS = ("1.0", "2.0", "4.0", "8.0", "16.0", "+Inf")


def scrape(sizes, replica="a"):
    name, labels = "ray_serve_actual_batch_size_bucket", f'function_name="f",replica="{replica}"'
    counts = {bound: sum(size <= float(bound) for size in sizes) for bound in BOUNDS}
    return "".join(f'{name}{{le="{le}",{labels}}} {n}\n' for le, n in counts.items()).encode()


@pytest.mark.parametrize(
    ("sizes", "mean"),
    [([1] * 9, 1), ([1, 2], 1.5), ([8], 6.5), ([1, 3, 4, 16], 5.125), ([99], 17), ([], None)],
)
def test_the_mean_is_of_whole_sizes_and_of_this_replica_alone(sizes, mean):
    both = scrape(sizes) + scrape([16], replica="other")
    assert batches_of(both, "a") == (len(sizes) or None, mean)
