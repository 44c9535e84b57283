"""The capacity view and table, from hand-built clusters."""

from kuberay_nb._core.capacity import Capacity
from kuberay_nb._views.capacity import capacity_figure
from kuberay_nb._views.frames import capacity_frame
from tests.views.capacities import LAYOUT, TPU, mixed, node, tenant, v6e
from tests.views.page import having, text


def tiles(figure, pool):
    [box] = having(figure, "data-pool", pool)
    return [(node.get("data-node"), text(node)) for node in box.findall(".//*[@data-node]")]


def test_only_live_schedulable_room_is_free_and_each_node_says_what_it_is():
    figure = capacity_figure(mixed(), layout=LAYOUT)
    [chips] = having(figure, "data-hardware", "v6e 4x4")
    assert "28 of 64 chips free" in text(chips)
    assert "16 chips, only in the inventory" in text(chips)
    assert "RayCluster train in vision, 16 chips · Job probe in speech, 4 chips" in text(chips)
    assert tiles(figure, "v6e-b") == [("full", ""), *[("free", "")] * 3]
    assert tiles(figure, "v6e-c") == [("free", "A")] * 4
    assert tiles(figure, "repair") == [("cordoned", "")] * 4
    assert tiles(figure, "reserved") == [("only in the inventory", "")] * 4
    assert tiles(figure, "l4") == [("partly used", ""), ("free", ""), ("down", "✕")]
    assert tiles(figure, "cpu")[0] == ("partly used", "H")
    assert "group tpu, 4 Pods" in text(figure)


def test_a_host_with_free_chips_is_not_free_if_a_neighbour_takes_its_cpus():
    hosts = tuple(v6e("slice"))
    cpus = hosts[0].allocatable["cpu"]
    tenants = (
        tenant("slice-0", "RayCluster/neighbour", {"cpu": cpus / 2}),
        tenant("slice-1", "DaemonSet/logs", {"cpu": 1}),
        tenant("slice-2", "RayCluster/train", {TPU: 4, "cpu": cpus / 2}),
    )
    figure = capacity_figure(Capacity(nodes=hosts, pods=tenants))
    assert [use for use, _ in tiles(figure, "slice")] == ["partly used", "free", "full", "free"]
    assert "The chips of 1 node are free but may be out of reach: RayCluster neigh" in text(figure)
    assert "and others" not in text(figure)
    tenants += (tenant("slice-3", "Job/build", {"cpu": cpus / 2}),)
    assert "and others take CPUs" in text(capacity_figure(Capacity(nodes=hosts, pods=tenants)))


def test_the_table_has_the_same_numbers():
    frame = capacity_frame(mixed()).set_index("pool")
    free = {"cpu": 0, "l4": 3, "repair": 0, "reserved": 0, "v6e-a": 0, "v6e-b": 12, "v6e-c": 16}
    assert frame["devices_free"].to_dict() == free
    assert frame.loc["cpu", ["cpus", "cpus_used", "cpus_free"]].tolist() == [320, 72, 248]
    assert frame.loc["v6e-a", "used_by"] == ("vision/RayCluster/train",)
    assert frame[["nodes_cordoned", "nodes_down", "nodes_planned"]].sum().tolist() == [4, 1, 4]
    assert frame["missing"].isna().all()


def test_what_could_not_be_read_is_never_free():
    blind = mixed(unread_pods="You may not list Pods.")
    figure = capacity_figure(blind)
    assert "You may not list Pods." in text(figure)
    assert all("free" not in text(kind) for kind in having(figure, "data-hardware"))
    assert tiles(figure, "v6e-c") == [("use unknown", "?")] * 4
    live = capacity_frame(blind).query("nodes_planned == 0")
    assert live[["devices_free", "cpus_used", "memory_free_bytes"]].isna().all(axis=None)
    assert set(live["missing"]) == {"You may not list Pods."}

    nothing = Capacity(unread_nodes="You may not list Nodes.")
    assert text(capacity_figure(nothing)).endswith("You may not list Nodes.")
    assert capacity_frame(nothing)["missing"].tolist() == ["You may not list Nodes."]


def test_five_thousand_nodes_stay_light_and_keep_the_design_in_sight():
    nodes = [node for n in range(1000) for node in v6e(f"slice-{n:03}")]
    nodes += [node(f"cpu-{n}", "cpu") for n in range(1000)]
    tenants = [tenant(f"slice-{n:03}-0", f"Job/{n}", {TPU: 4}) for n in range(900)]
    layout = {f"slice-999-{host}": {"tpu": 1} for host in range(4)}
    figure = capacity_figure(Capacity(nodes=tuple(nodes), pods=tuple(tenants)), layout=layout)
    assert len(figure) < 20_000
    assert tiles(figure, "slice-999") == [("free", "A")] * 4
    for words in ("12,400 of 16,000 chips free", "and 991 more pools", "×1,000", "897 more"):
        assert words in text(figure)


def test_the_clusters_text_stays_text():
    odd = '"><x>&'
    capacity = Capacity(nodes=(node(odd, odd),), pods=(tenant(odd, f"Job/{odd}", {"cpu": 1}),))
    figure = capacity_figure(capacity, layout={odd: {odd: 1}})
    assert odd not in figure
    assert text(figure).count(odd) == 3
