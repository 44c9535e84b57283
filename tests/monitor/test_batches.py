import pytest

from kuberay_nb._ray.serve import batches_of

BOUNDS = ("1.0", "2.0", "4.0", "8.0", "16.0", "+Inf")


def scrape(sizes, replica="a", *, unbatched=0, failed=0):
    name, labels = "ray_serve_actual_batch_size_bucket", f'function_name="f",replica="{replica}"'
    counts = {bound: sum(size <= float(bound) for size in sizes) for bound in BOUNDS}
    lines = [f'{name}{{le="{le}",{labels}}} {n}\n' for le, n in counts.items()]
    for kind, n in ("request", sum(sizes) + unbatched - failed), ("error", failed):
        lines.append(f'ray_serve_deployment_{kind}_counter_total{{replica="{replica}"}} {n}\n')
    return "".join(lines).encode()


@pytest.mark.parametrize(
    ("sizes", "mean"),
    [([1] * 9, 1), ([1, 2], 1.5), ([8], 8), ([5], 5), ([1, 3, 4, 16], 6), ([99], 99), ([], None)],
)
def test_the_mean_is_exact_and_of_this_replica_alone(sizes, mean):
    both = scrape(sizes) + scrape([16], replica="other")
    assert batches_of(both, "a") == (len(sizes) or None, mean)


def test_a_request_that_failed_was_in_its_batch_too():
    assert batches_of(scrape([8, 8], failed=3), "a") == (2, 8)


def test_there_is_no_mean_where_the_requests_cannot_be_those_of_the_batches():
    assert batches_of(scrape([8, 8], unbatched=30), "a") == (2, None)
    assert batches_of(scrape([1, 2], unbatched=30), "a") == (2, 1.5)
