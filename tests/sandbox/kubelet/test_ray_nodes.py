import asyncio

from kuberay_nb._sandbox.kubelet.ray_nodes import ContainerRun, RayNode, RayNodes
from kuberay_nb._sandbox.kubelet.ray_settings import read_start_line
from tests.sandbox.kubelet.pods import SERVICE, ray_pod


def head(**state):
    pod = ray_pod("head", "--head")
    pod["metadata"]["namespace"] = "team"
    [container] = pod["spec"]["containers"]
    line = read_start_line(container, {})
    return RayNode(pod, container, {}, None, None, None, line, None, **state)


def test_a_worker_passes_over_a_head_that_is_being_deleted():
    async def read(plural, name):
        return {**SERVICE, "metadata": {"namespace": "team"}}

    async def join():
        nodes = RayNodes(None, None)
        nodes._nodes.add(head(is_up=True, is_leaving=True))
        worker = ContainerRun(head().pod, {}, {}, None, None, read)
        joining = asyncio.create_task(nodes.until_head("head-svc:6379", worker))
        await asyncio.sleep(0)
        nodes._nodes.add(new := head(is_up=True))
        assert await joining is new

    asyncio.run(join())
