import kuberay_nb as kn
from kuberay_nb._cli.lab import shipped_notebooks

PROMPTS = [
    "a lake",
    "a desert at dawn",
    "snow & ice",
    "火山",
    "<b>fog</b>",
    "dunes",
    "a fjord",
    "Mars",
]
ECHO = """
from ray import serve

@serve.deployment(ray_actor_options={"num_cpus": 0}, user_config={"word": "first"})
class Echo:
    def reconfigure(self, config):
        self.word = config["word"]

    async def __call__(self, request):
        body = (await request.body()).decode()
        return {"word": self.word, "headers": dict(request.headers), "body": body}

app = Echo.bind()
"""
APPLICATIONS = [
    {"name": "images", "import_path": "imagine:app"},
    {"name": "echo", "import_path": "echo:app", "route_prefix": "/echo"},
]


def images():
    """The shipped application on a v4 2x2x1 node, and one that says what it was sent."""
    tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v4", "2x2x1"))
    files = {"imagine.py": (shipped_notebooks() / "apps/imagine.py").read_text(), "echo.py": ECHO}
    cluster = kn.ClusterSpec("images", workers=[tpu])
    return kn.ServiceSpec("images", applications=APPLICATIONS, cluster=cluster, files=files)
