"""The trial's programs. Each really fails, hangs or succeeds: none prints an imitation."""

from dataclasses import dataclass

# Every program starts with the first, and with each other one whose name it uses.
PRELUDES = {
    "": "import os, sys, time",
    "np.": "import numpy as np",
    "ray.": "import ray\nray.init()\n"
    "def on(group, **more): return ray.remote(num_cpus=0.01, resources={group: 1}, **more)",
    "jax.": "import jax",
    "add_up(": "import jax, numpy as np\njax.distributed.initialize()\n"
    "host = int(os.environ['TPU_WORKER_ID'])\n"
    "summed = jax.pmap(lambda x: jax.lax.psum(x, 'i'), axis_name='i')\n"
    "def add_up(): return np.asarray(summed(np.ones(4)).addressable_data(0)).sum()\n"
    "add_up()",
}
STARTED = "starting the run"


@dataclass(frozen=True)
class Case:
    """A program, and a regex that the first finding's message must match: None if it is healthy."""

    name: str
    cause: str | None
    source: str = ""
    look: float | None = None  # seconds after its start at which to diagnose it while it runs
    on_slice: bool = False
    command: str = "python train.py"
    timeout: int | None = None
    blow: str | None = None  # what the trial does to the cluster under it

    @property
    def program(self):
        preludes = [text for word, text in PRELUDES.items() if word in self.source]
        return "\n".join([*preludes, f"print({STARTED!r})", self.source.strip(), ""])


_MEMORY = r"out of memory|\bOOM|memory.monitor|low on memory|(ran|short) of memory"
_HOST_1 = r"(?=.*host 1\b)"
_TRAIN = "for step in range(900):\n    print('step', step, add_up()); time.sleep(1)"

# fmt: off
STUCK_OR_SLOW = [
    Case("hung-loader", _HOST_1 + r"(?=.*(next_batch|batches\.get|train\.py:12))", """
import queue
batches = queue.Queue()
def next_batch():
    return batches.get()
for step in range(5):
    if host == 0 or step < 3: batches.put(step)
    next_batch(); print('step', step, add_up())
""", look=100, on_slice=True),
    Case("uneven-shards", r"(?=.*host [01]\b)(?=.*(exit|finish|ended|end of|shut.?down))", """
for step in range(3 if host == 1 else 5):
    print('step', step, add_up())
""", look=100, on_slice=True),
    # It does not fail soon: at exit, JAX waits for the host that is waiting for it.
    Case("one-host-raises", _HOST_1 + r"(?=.*shard-00001)", """
if host == 1: open('data/shard-00001.npy')
add_up()
""", look=30, on_slice=True),
    Case("slice-taken", r"(slice|chips).*(held|holds|busy|in use|taken|free)|(no free|wait).*slice",
         "print(1)", look=30, on_slice=True, blow="take_slice"),
    Case("infeasible-gpu", r"GPU", """
ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())
""", look=60),
    Case("waiting-placement-group", r"placement.group", """
group = ray.util.placement_group([{'pool': 1}] * 3, strategy='STRICT_SPREAD')
ray.get(group.ready())
""", look=60),
    Case("actors-hold-everything",
         r"(?=.*licen)(?=.*(held|hold|in use|taken|busy|free|claimed))", """
@ray.remote(num_cpus=0, resources={'licence': 1})
class Simulator:
    def ready(self): return True
simulators = [Simulator.remote() for _ in range(2)]
ray.get([simulator.ready.remote() for simulator in simulators])
""", look=70),
    Case("restarting-actor", r"(?=.*Scorer)(?=.*restart)", """
@on('pool', max_restarts=-1, max_task_retries=-1)
class Scorer:
    def score(self):
        time.sleep(8); os._exit(3)
ray.get(Scorer.remote().score.remote())
""", look=80),
    Case("deadlocked-driver", r"train\.py:[567]|flush|\block", """
import threading
lock = threading.Lock()
def flush():
    with lock: pass
with lock: flush()
""", look=100),
    Case("spilling", r"spill", """
@on('pool')
def epochs():
    blocks = [ray.put(np.ones(20 * 2**17)) for _ in range(25)]
    for epoch in range(900):
        print('epoch', epoch, sum(ray.get(block)[0] for block in blocks)); time.sleep(10)
ray.get(epochs.remote())
""", look=60),
]

DEAD = [
    Case("one-host-killed", _HOST_1 + r"(?=.*(SIGKILL|signal 9|killed))", """
if host == 1: os.kill(os.getpid(), 9)
add_up()
""", on_slice=True),
    Case("host-never-joins", r"(never|not|n't) (all )?(join|connect|reach|arriv|start|call|regist)"
         r"|missing|waited for", """
if os.environ['TPU_WORKER_ID'] == '0': jax.distributed.initialize(initialization_timeout=10)
else: time.sleep(300)
""", on_slice=True),
    Case("initialized-late", r"initialize.*(before|after)|before.*initialize", """
key = jax.random.key(0)
jax.distributed.initialize('localhost:8482', 1, 0)
"""),
    Case("batch-not-divisible", r"divis|divide|evenly", """
rows = jax.NamedSharding(jax.make_mesh((8,), ('data',)), jax.P('data'))
jax.device_put(np.ones((12, 4)), rows)
""", command="JAX_NUM_CPU_DEVICES=8 python train.py"),
    Case("nan-loss", r"\bnan", """
jax.config.update('jax_debug_nans', True)
jax.jit(jax.numpy.log)(-1.0)
"""),
    Case("forgot-on", r"coordinator|on=", "jax.distributed.initialize()"),
    Case("no-libtpu", r"libtpu|backend 'tpu'|no TPU", "jax.devices()",
         command="JAX_PLATFORMS=tpu python train.py"),
    Case("device-memory", _MEMORY + "|HBM|allocat", "print(jax.numpy.ones((2**24, 2**24)).sum())"),
    Case("removed-api", r"tree_map", "jax.tree_map(abs, [1])"),
    Case("missing-package", r"flax", "import flax.linen"),
    Case("misspelt-script", r"trian\.py", command="python trian.py"),
    Case("missing-command", r"torchrun", command="torchrun train.py"),
    Case("time-limit", r"time.?(out|limit)|timed out", "time.sleep(900)", timeout=15),
    Case("disk-full", r"no space|(disk|volume).*full", """
with open('/dev/full', 'wb', buffering=0) as checkpoint: checkpoint.write(bytes(4096))
"""),
    Case("open-files", r"open files|file descriptors", """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
shards = [open('train.py') for _ in range(1000)]
"""),
    Case("unpicklable", r"pickl|serializ", """
import threading
lock = threading.Lock()
ray.get(on('pool')(lambda: lock.locked()).remote())
"""),
    Case("module-only-on-driver", r"features", """
import pathlib, tempfile
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, 'features.py').write_text('def scale(x): return x')
    sys.path.append(folder)
    import features
ray.get(on('pool')(lambda: features.scale(1)).remote())
"""),
    Case("actor-constructor", r"vocab\.json", """
@on('pool')
class Tokenizer:
    def __init__(self): open('vocab.json')
    def encode(self): pass
ray.get(Tokenizer.remote().encode.remote())
"""),
    Case("worker-segfault", r"SIGSEGV|segmentation|segfault", """
import ctypes
ray.get(on('pool', max_retries=0)(lambda: ctypes.string_at(0)).remote())
"""),
    Case("owner-died", r"owner|owned", """
@on('pool')
class Loader:
    def load(self): return [ray.put(bytes(2**20))]
loader = Loader.remote()
[block] = ray.get(loader.load.remote())
ray.kill(loader); time.sleep(5)
ray.get(block)
"""),
    Case("runtime-env", r"code\.zip|working_dir", """
ray.get(on('pool', runtime_env={'working_dir': 'file:///missing/code.zip'})(lambda: 1).remote())
"""),
    Case("memory-monitor", _MEMORY, """
@on('tight', max_retries=0)
def featurize():
    table = np.ones(2**25); time.sleep(60)
ray.get(featurize.remote())
"""),
]

# Each list is struck at once, when all before it have ended.
BLOWS = [[
    Case("host-deleted", _HOST_1 + r"(?=.*delet)", _TRAIN,
         on_slice=True, blow="delete_host"),
    Case("host-preempted", r"preempt|shut(ting)?.?down", _TRAIN, on_slice=True, blow="preempt"),
    Case("worker-deleted", r"(?=.*(pod|node))(?=.*(delet|replac|lost|gone))(?=.*pool)", """
@on('pool')
class Buffer:
    def size(self): return 0
buffer = Buffer.remote()
while True: print('step', ray.get(buffer.size.remote())); time.sleep(1)
""", blow="delete_worker"),
    Case("spill-evicts-pod", r"evict|emptyDir", """
@on('scratch', max_retries=0)
def shuffle():
    blocks = [ray.put(np.ones(20 * 2**17)) for _ in range(20)]; time.sleep(300)
ray.get(shuffle.remote())
"""),
], [
    Case("head-lost", r"(?=.*head)(?=.*(delet|replac|lost|gone|restart))",
         "for step in range(900): print('step', step); time.sleep(1)", blow="delete_head"),
]]

HEALTHY = [
    Case("long-compile", None, """
def layers(x):
    for _ in range(700): x = jax.numpy.tanh(x @ x) / x.sum()
    return x
until, bucket = time.time() + 90, 8
while host == 0 and time.time() < until:  # the other host has them cached, and waits
    jax.jit(jax.grad(lambda x: layers(x).sum())).lower(np.ones((bucket, bucket))).compile()
    bucket += 1
add_up()
""", look=70, on_slice=True),
    Case("quiet-training", None, "for _ in range(110):\n    time.sleep(0.9 + host / 10); add_up()",
         look=100, on_slice=True),
    Case("host-0-checkpoints", None, """
def save(): time.sleep(25)
print('step 1', add_up())
if host == 0: save()
print('step 2', add_up())
""", look=12, on_slice=True),
    Case("child-process", None, "import subprocess\nsubprocess.run(['sleep', '90'])", look=75),
    Case("quiet-driver", None, "time.sleep(115)", look=100),
    Case("quiet-shell", None, command=f"echo {STARTED}; sleep 115", look=100),
    Case("quiet-task", None, "ray.get(on('pool')(lambda: time.sleep(110)).remote())", look=100),
    Case("slow-steps", None, "for step in range(3): time.sleep(40); print('step', step)", look=75),
    Case("queued-tasks", None, """
task = ray.remote(num_cpus=0, resources={'lane': 1})(lambda: time.sleep(4))
ray.get([task.remote() for _ in range(20)])
""", look=60),
    Case("placement-group", None, """
group = ray.util.placement_group([{'pool': 1}] * 2)
ray.get(group.ready()); time.sleep(20)
ray.util.remove_placement_group(group)
""", look=8),
    Case("actor-killed-when-done", None, """
@on('pool')
class Evaluator:
    def score(self): return 0.9
evaluator = Evaluator.remote()
print(ray.get(evaluator.score.remote())); ray.kill(evaluator); time.sleep(25)
""", look=15),
    Case("retried-task", None, """
@on('pool', max_retries=3, retry_exceptions=True)
def fetch():
    if not os.path.exists('tried'):
        open('tried', 'w'); raise ConnectionResetError(104, 'Connection reset by peer')
    return 'fetched'
print(ray.get(fetch.remote())); time.sleep(20)
""", look=12),
    Case("cancelled-trial", None, """
trial = on('pool')(lambda: time.sleep(300)).remote()
time.sleep(8); ray.cancel(trial)
try: ray.get(trial)
except ray.exceptions.RayError as error: print('pruned:', type(error).__name__)
time.sleep(20)
""", look=15),
    Case("logged-retry", None, """
import logging
for attempt in range(3):
    try: open('manifest.json'); break
    except OSError:
        logging.exception('attempt %d failed, retrying', attempt); open('manifest.json', 'w')
for step in range(20): print('step', step); time.sleep(1)
""", look=5),
    Case("optional-import", None, """
try: import flash_attn
except ImportError as error: print(f'{error!r}; using the default attention', file=sys.stderr)
for step in range(20): print('step', step); time.sleep(1)
""", look=5),
    Case("error-in-metrics", None, """
for step in range(20):
    print(f'step {step} error=0.{99 - step} Mean Absolute Error: 3.1 failed=0 oom_count=0 nan=0')
    time.sleep(1)
""", look=5),
    Case("warnings", None, """
print(jax.numpy.ones(2, dtype='float64'), np.log(np.zeros(1)), np.array([]).mean())
time.sleep(20)
""", look=5),
    Case("batch-size-search", None, """
for size in (2**24, 2**4):
    try: jax.numpy.ones((size, size)).block_until_ready(); break
    except jax.errors.JaxRuntimeError as error: print(f'{size} is too large ({error}), halving')
for step in range(20): print('step', step); time.sleep(1)
""", look=8),
    Case("progress-bar", None, """
from tqdm import trange
for _ in trange(2000): time.sleep(0.01)
""", look=5),
    Case("flood", None, """
for row in range(100_000): print(f'row {row}: label=TimeoutError, predicted=MemoryError')
time.sleep(20)
""", look=5),
]
# fmt: on
