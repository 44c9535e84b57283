# What follows any failure, and what only looks like one.

actor-died:
  role: echo
  says: |
    ActorDiedError
    RayActorError
    ActorUnavailableError
    supervisor actor died
  cause: An actor died or cannot be reached, and this log does not say why.
  fix: >-
    Read that actor's own log, and see whether its Pod was OOM-killed or lost. max_restarts and
    max_task_retries let it come back. In Python, diagnose() says what became of the Pod.
  example: |
    ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.

timed-out:
  role: echo
  says: |
    queue.Empty
    GetTimeoutError
    TimeoutError
    Error: *<timed out|gave up|not ready|never became|never started|no progress|did not finish|did not start>
  cause: A wait timed out, and this log does not say what held it up.
  fix: >-
    See what the workers are doing in their stacks, and what waits for resources. If the work is
    only slow, raise the timeout. In Python, cluster.stacks() and diagnose() show those.
  example: |
    ray.exceptions.GetTimeoutError: Get timed out: some object(s) not ready.

failed-elsewhere:
  role: echo
  says: |
    terminate called after throwing
    <RaySystemError|RayServeException|DeploymentUnavailableError|ControllerError>
    <_InactiveRpcError|_MultiThreadedRendezvous|ray.exceptions.RpcError>
    ^<KeyboardInterrupt|SystemExit>
    ^ray.exceptions.RayTaskError
    Error: * of * failed
    TrainingFailedError
    WorkerGroupError
    TuneError
    ChildFailedError
    ProcessRaisedException
    CalledProcessError
    TaskCancelledError
    CancelledError
    UserCodeException
    BrokenPipeError
    BrokenProcessPool
    EngineDeadError
    AsyncEngineDeadError
    Engine <core initialization failed|process failed to start>
    WorkerProc initialization failed
    Deploying application * failed
    DataLoader worker * exited unexpectedly
    CondaEnvException: Pip failed
    Fatal Python error: Aborted
    SIGABRT received
  cause: A worker or subprocess failed, and this log does not say why.
  fix: >-
    Read the log of the worker that failed first; it is in /tmp/ray/session_latest/logs on its Pod.
  example: |
    RuntimeError: Engine core initialization failed. See root cause above.

harmless:
  role: harmless
  says: |
    For simplicity, JAX has removed its internal frames
    JaxStackTraceBeforeTransformation
    failed call to cuInit
    Could not load dynamic library
    Unable to initialize backend '<cuda|rocm|gpu|tpu_driver|plugin|METAL>'*<has no attribute|Could not find registered platform|Unable to find driver>
    INFO*Unable to initialize backend 'tpu'*Failed to open libtpu.so
    INFO*Unable to initialize backend 'tpu'*TpuPlatform is not available
    The PJRT plugin has PJRT API version
    pip's dependency resolver does not currently take into account
    : 0 Workers (tasks / actors) killed due to memory pressure
    Failed to establish connection to the <metrics|event+metrics> exporter agent
    Failed to export <metrics|events>
    Cancelled call to retrieve preemption notice
    Failed to import from vllm._C
    NCCL INFO
    ExceptionGroup: * <sub-exception|sub-exceptions>)
    Could not open the log file '/tmp/tpu_logs
    Could not open any log file
    Failed to <poll|detect number of|query> *TPU
    Worker exit type: INTENDED_SYSTEM_EXIT*idle
    If you <run into|encounter|see> *out of memory
  example: |
    E external/local_xla/xla/stream_executor/cuda/cuda_driver.cc:282] failed call to cuInit: UNKNOWN ERROR (303)
