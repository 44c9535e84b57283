import msgspec
import pytest

from kuberay_nb._kube.watch import StreamedList

TRAPS = ['},{"metadata":{', '"items":[', [{"metadata": {}}, {"metadata": {}}]]
ITEMS = [{"metadata": {"name": f"p{n}"}, "spec": {"items": TRAPS * (n % 3)}} for n in range(20)]
BODY = msgspec.json.encode({"metadata": {"resourceVersion": "7"}, "items": ITEMS})


def chunked(body, size):
    return [body[at : at + size] for at in range(0, len(body), size)]


def test_a_list_reads_the_same_however_it_is_cut():
    for size in (*range(1, 200), len(BODY)):
        listing = StreamedList(chunked(BODY, size), dict)
        assert (list(listing), listing.version) == (ITEMS, "7")


def test_a_custom_resources_list_has_its_version_last():
    body = msgspec.json.encode({"items": ITEMS, "metadata": {"resourceVersion": "7"}})
    listing = StreamedList(chunked(body, 90), dict)
    assert (list(listing), listing.version) == (ITEMS, "7")


def test_a_list_that_was_cut_short_is_no_list():
    with pytest.raises(msgspec.DecodeError):
        list(StreamedList(chunked(BODY[:-2], 90), dict))


def test_items_come_before_the_list_has_arrived():
    chunks = iter(chunked(BODY, 90))
    assert next(iter(StreamedList(chunks, dict))) == ITEMS[0]
    assert next(chunks, None) is not None
