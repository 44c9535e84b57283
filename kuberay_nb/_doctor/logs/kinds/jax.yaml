# JAX, XLA, libtpu, multislice and Orbax.

hbm-exhausted:
  says: |
    total_hbm_used_gb={used#} exceeds total_hbm_limit_cap_gb={total#}
    Ran out of memory in memory space hbm
    RESOURCE_EXHAUSTED: *hbm
    Attempting to <allocate|reserve> {wanted#}* That was not possible
    RESOURCE_EXHAUSTED: Error <allocating device buffer|loading program>
    RESOURCE_EXHAUSTED: *Allocation (size=
    CompileTimeHbmOom
    RuntimeBufferAllocationFailure
    RuntimeProgramAllocationFailure
    Exceeded hbm capacity
  figures: |
    Used {used#} of {total#} hbm
    Attempting to <allocate|reserve> {wanted#}
    There are {free#} free
  explains: [xla-out-of-memory]
  cause: >-
    The TPU ran out of HBM<: the program needs {used} on a chip that has {total}><: {wanted} was
    wanted, with {free} free>.
  fix: >-
    Reduce the batch size or sequence length, shard the parameters and optimizer state over more
    chips (FSDP), or use remat and donate buffers. Otherwise take a larger slice, or chips with more
    HBM< than {total}>.
  example: |
    XlaRuntimeError: RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space hbm. Used 21.90G of 7.48G hbm.

vmem-exhausted:
  says: |
    Ran out of memory in memory space <vmem|smem>
    exceeded scoped vmem limit
    CompileTimeScopedVmemOom
    RESOURCE_EXHAUSTED: *Allocation (size=* would exceed memory *space=<vmem|smem>
  explains: [xla-out-of-memory, hbm-exhausted]
  cause: A TPU kernel needs more on-chip memory (VMEM or SMEM) than it may use.
  fix: >-
    Use smaller block sizes in the Pallas or attention kernel, or raise
    --xla_tpu_scoped_vmem_limit_kib in LIBTPU_INIT_ARGS.
  example: |
    XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem while allocating on stack

xla-out-of-memory:
  says: |
    RESOURCE_EXHAUSTED: *Out of memory
    RESOURCE_EXHAUSTED: Failed to allocate
    Out of memory allocating {wanted#} bytes
    OOM when allocating tensor
  figures: |
    <allocate|allocating> {wanted#}
  cause: XLA ran out of device memory<, allocating {wanted:bytes}>.
  fix: >-
    Reduce the batch size, shard the model over more devices, or use remat. On a GPU that processes
    share, set XLA_PYTHON_CLIENT_PREALLOCATE=false, as each takes 75% at the start.
  example: |
    XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 17179869184 bytes.

tpu-in-use:
  says: |
    TPU initialization failed: *resource busy
    Couldn't open iommu group
    /dev/<vfio|accel>*<already|in use>
    TPU is already in use
    libtpu.so <is |>already in use
    /dev/<vfio|accel>*resource busy
    open(/dev/accel*Operation not permitted
    libtpu multi-process lockfile
    libtpu_lockfile
  figures: |
    with pid {pid#}
  explains: [no-accelerator-found, cpu-fallback]
  cause: >-
    The TPU is already in use by another process< (pid {pid})>, and one process at a time can hold a
    host's chips.
  fix: >-
    End the other process< (pid {pid})>, such as an actor of an earlier run, and keep JAX out of the
    driver with JAX_PLATFORMS=cpu. Have each task request the host's TPU chips, with max_calls=1;
    remove a stale /tmp/libtpu_lockfile.
  example: |
    RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in use by process with pid 1187.

tpu-not-found:
  says: |
    /dev/<vfio|accel>*<No such file|Permission denied>
    No <jellyfish|ba16c7433|TPU> <device|devices> found
    Failed to get global TPU topology
    No hardware is found
    Unknown backend<:|> <'|>tpu
  explains: [no-accelerator-found, cpu-fallback]
  cause: This process sees no TPU chips.
  fix: >-
    Run the task on a Pod that has google.com/tpu, by requesting resources={"TPU": 4}; the head has
    none, so set JAX_PLATFORMS=cpu there. If the Pod has chips, check its TPU_ variables, or set
    securityContext.privileged: true on Ray's container.
  example: |
    RuntimeError: Unable to initialize backend 'tpu': UNKNOWN: TPU initialization failed: No jellyfish device found.

libtpu-missing:
  says: |
    Failed to open *libtpu.so
    libtpu.so: cannot open shared object file
    Backend 'tpu' is not in the list of known backends
    JAX TPU support not installed
  explains: [no-accelerator-found, cpu-fallback]
  cause: libtpu is not installed, so JAX cannot use the TPU.
  fix: Install jax[tpu] in the workers' image or runtime env, and remove a wrong TPU_LIBRARY_PATH.
  example: |
    RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so: libtpu.so: cannot open shared object file

cpu-fallback:
  role: slow
  says: |
    TPU may be present on this machine
  explains: [mesh-size, too-few-devices, pallas-on-cpu]
  cause: >-
    JAX or XLA found no TPU runtime and fell back to the CPU, so the work runs far slower than it
    should.
  fix: >-
    Install jax[tpu], which brings libtpu, in the workers' image or runtime env, and request TPU for
    the task. Set JAX_PLATFORMS=tpu so that this fails at once.
  example: |
    WARNING: A Google TPU may be present on this machine, but either a TPU-enabled jaxlib or libtpu is not installed. Falling back to cpu.

no-accelerator-found:
  role: slow
  doubtful: true
  says: |
    No GPU/TPU found, falling back to CPU
    Defaulting to PJRT_DEVICE=CPU
  explains: [mesh-size, too-few-devices, pallas-on-cpu]
  cause: >-
    JAX or XLA found no TPU or GPU and fell back to the CPU, so the work runs far slower than it
    should.
  fix: >-
    Install jax[tpu], which brings libtpu, or jax[cuda12] in the workers' image, and request the TPU
    or GPU for the task. Set JAX_PLATFORMS=tpu or cuda so that this fails at once.
  example: |
    WARNING:absl:No GPU/TPU found, falling back to CPU.

gpu-fallback:
  role: slow
  says: |
    NVIDIA GPU may be present on this machine
    GPU available: True*, used: False
    GPUs have been detected in your Ray cluster, but you have not instructed
  explains: [mesh-size, too-few-devices, pallas-on-cpu]
  cause: There is a GPU, but the work fell back to the CPU.
  fix: >-
    Install the CUDA build, such as jax[cuda12], and request the GPU with num_gpus or use_gpu=True.
    Set JAX_PLATFORMS=cuda so that this fails at once.
  example: |
    WARNING: An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed. Falling back to cpu.

jax-versions:
  says: |
    not available in this library
    libtpu <version |>* <is too old|incompatible|not compatible>
    <jaxlib|libtpu>* undefined symbol
    jaxlib <is version|version> * <requires version|incompatible with>
    <Mismatched|Unexpected> *PJRT* <size|version>
    PJRT API version * <is older than|does not match|mismatch>
    JAX plugin * is not compatible with the installed jaxlib
    requires a libtpu version that
    Failed to deserialize the Mosaic module
    Failed to deserialize StableHLO
  explains: [no-accelerator-found, cpu-fallback, gpu-fallback]
  cause: The versions of jax, jaxlib and libtpu or the CUDA plugin do not go together.
  fix: >-
    Install them in one step, as pip install -U "jax[tpu]==VERSION" or jax[cuda12], so that their
    versions match, and remove separate pins of jaxlib and libtpu.
  example: |
    RuntimeError: jaxlib is version 0.4.20, but this version of jax requires version >= 0.4.27.

slice-incomplete:
  role: wait
  says: |
    Did you run your code on all TPU hosts
    TPU backend initialization is taking more than
  explains: [tpu-init-failed]
  cause: TPU start-up waits for the slice's other hosts, which have not started the program.
  fix: >-
    Run the program on every host of the slice at once, with one task or actor per host that takes
    all its chips. Check that numOfHosts matches the topology and that all the slice's Pods are up.
  example: |
    UserWarning: TPU backend initialization is taking more than 60.0 seconds. Did you run your code on all TPU hosts?

slice-build-failed:
  says: |
    Failed to establish SliceBuilder grpc channel
    <BuildSlice|SliceBuilder|slice builder> * <failed|timed out|DEADLINE_EXCEEDED>
    TPU initialization failed: *<Failed to connect to|DEADLINE_EXCEEDED|Deadline Exceeded>
  explains: [slice-incomplete]
  cause: The slice could not be formed, because one of its hosts did not answer.
  fix: >-
    Start the program on every host of the slice at once, and check that each name in
    TPU_WORKER_HOSTNAMES resolves and is open on port 8471.
  example: |
    RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to establish SliceBuilder grpc channel to 10.0.0.5:8471.

tpu-environment:
  says: |
    Getting metadata[*] failed for
    requires all worker hostnames in
    unsupported worker-network-endpoints format
    Failed to retrieve TPU slice name
    slice_builder_worker_addresses
    unexpected worker hostname
    <Invalid|Missing|unset|could not determine|Failed to get|KeyError:> *<TPU_WORKER_HOSTNAMES|TPU_WORKER_ID|TPU_ACCELERATOR_TYPE|_BOUNDS>*tpu
    KeyError: 'TPU_
    TPU_WORKER_<HOSTNAMES|ID>* <not set|is missing|invalid|empty>
    Could not find SliceBuilder port*INVALID
    TPU initialization failed: *<topology|bounds|worker id|Mesh build>
  figures: |
    Expected {expected#} worker addresses, got {got#}
  cause: >-
    The TPU variables do not describe this slice<: it has {expected} hosts, and they name {got}>.
  fix: >-
    Each host needs its own TPU_WORKER_ID and all hosts in TPU_WORKER_HOSTNAMES. Install KubeRay's
    TPU webhook, which sets them, make numOfHosts match the topology, and recreate the Pods.
  example: |
    RuntimeError: UNKNOWN: TPU initialization failed: Invalid --slice_builder_worker_addresses specified. Expected 4 worker addresses, got 1.

tpu-mmap-refused:
  says: |
    TPU *Couldn't mmap
  explains: [tpu-init-failed]
  cause: libtpu may not map the chips' memory.
  fix: >-
    Most likely the limit on locked memory is too low: add the capability IPC_LOCK to Ray's
    container, or make it privileged and run ulimit -l unlimited. Check too that no other process
    holds the chips.
  example: |
    XlaRuntimeError: UNKNOWN: TPU initialization failed: Couldn't mmap: Operation not permitted

tpu-init-failed:
  role: general
  says: |
    TPU initialization failed
    Unable to initialize backend 'tpu'
    Backend 'tpu' failed to initialize
  cause: libtpu could not start on this host.
  fix: >-
    Check that the task requests the Pod's TPU chips, that TPU_WORKER_ID and TPU_WORKER_HOSTNAMES
    are set, that no other process holds them, that every host of the slice runs it, and that
    jax[tpu] is new enough for these chips. libtpu's own log is in /tmp/tpu_logs.
  example: |
    RuntimeError: Unable to initialize backend 'tpu': INTERNAL: TPU initialization failed: something else

multislice-waits:
  role: wait
  says: |
    MegaScale Topology Discovery in progress
    <Failed|Unable> to <connect to|reach> *megascale
  figures: |
    Missing hosts *: {missing*}
  explains: [slice-incomplete, coordination-timeout]
  cause: >-
    Multislice start-up waits for hosts of another slice< ({missing})>, which have not started or do
    not exist.
  fix: >-
    Set MEGASCALE_NUM_SLICES to the number of slices that really run, with a distinct
    MEGASCALE_SLICE_ID for each and one MEGASCALE_COORDINATOR_ADDRESS, and start every slice.
    Replaced Pods may carry stale values.
  example: |
    I0420 topology_coordinator.cc:163] MegaScale Topology Discovery in progress. Missing hosts (num_slices=1, num_hosts=4): [slice2]

multislice-settings:
  says: |
    Unspecified value unable to be determined with the given DCN
    Invalid slice_index
    Number of slices * <does not match|must equal>
    has no attribute 'slice_index'
    does not have attribute*slice_index
    MEGASCALE_* <not set|must be|is missing|is required|invalid>
    <Invalid|Missing|KeyError:> *MEGASCALE_
    <INVALID_ARGUMENT|FAILED_PRECONDITION>: *megascale
    <Invalid|Duplicate> slice<_| >id
    DCN parallelism* <does not|must|unable>
  cause: The multislice settings do not match the slices that JAX sees.
  fix: >-
    Set MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID and MEGASCALE_COORDINATOR_ADDRESS on every slice
    before JAX starts, and make the DCN mesh's product equal the number of slices (1 on a single
    slice).
  example: |
    ValueError: Number of slices 1 must equal the product of dcn_mesh_shape (2, 1)

multislice-hang:
  role: general
  says: |
    HANG_DETECTED
    Megascale detects a hang
    MegaScale Runtime Error
    MXLA* <hang|timed out>
  cause: A transfer between slices hung, as when a host stops or slices run different programs.
  fix: >-
    Read the digest for the host that it blames, and that host's log. Run the same program on every
    slice with the same MEGASCALE_ settings, and restart all slices from a checkpoint.
  example: |
    Megascale detects a hang but cannot determine the root cause.

programs-differ:
  says: |
    hang that is likely caused by inconsistent TPU programs
    unexpected peer shows up in the launch group
    different launch id
    sync_global_devices name mismatch
  explains: [tpu-halted]
  cause: The hosts ran different programs or data, so their collectives do not match.
  fix: >-
    Run the same JAX calls in the same order, with the same shapes, on every host. Keep
    computations, checkpoints and barriers out of branches on process_index, and use the same seed
    and image.
  example: |
    XlaRuntimeError: INTERNAL: Core halted unexpectedly: An unexpected peer shows up in the launch group with a different launch id

values-differ:
  says: |
    passed to device_put is not the same on each process
  cause: device_put was given a different value on each host, where it needs the same on all.
  fix: >-
    Build a batch that each host loads for itself with jax.make_array_from_process_local_data. For
    a value that should be the same, use one seed on every host.
  example: |
    AssertionError: <class 'numpy.ndarray'> passed to device_put is not the same on each process.

tpu-halted:
  role: general
  says: |
    Core halted unexpectedly
    Accelerator device halted prematurely
    RuntimeUnexpectedCoreHalt
    program continuator has halted unexpectedly
  cause: >-
    A TPU core halted in mid-program: hosts ran different programs, a kernel read out of bounds, or
    a chip failed.
  fix: >-
    Check that every host runs the same program and shapes, and a Pallas kernel's indices. Upgrade
    jax[tpu]; if it is always one host, recreate that node and resume from a checkpoint.
  example: |
    XlaRuntimeError: INTERNAL: Core halted unexpectedly: no compiler metadata was provided.

hardware-fault:
  says: |
    SLICE_FAILURE_CHIP_DRIVER_ERROR
    hang that is likely caused by bad TPU chips
    ICI <link|session|network>* <down|error|failure|failed|unhealthy>
    uncorrectable <ECC|NVLink|HBM|memory> error
    GPU has fallen off the bus
    NVRM: Xid
    GPU is lost
  cause: An accelerator, its memory or its link to the other chips failed.
  fix: >-
    Restart on all hosts from the last checkpoint. If it is the same node again, cordon and replace
    it; for a TPU, recreate the whole slice.
  example: |
    RuntimeError: CUDA error: uncorrectable ECC error encountered

coordination-timeout:
  role: symptom
  says: |
    Failed to recognize coordinator address
    Timed out waiting for * <hosts|processes> to
    Barrier timed out
    DEADLINE_EXCEEDED*<RegisterTask|GetKeyValue|Barrier>
    CoordinationService/RegisterTask
    GetKeyValue() timed out
    Getting <local|global> <topology|topologies> failed
    Timed out waiting for * barrier
    Failed to connect to <distributed JAX controller|coordination service>
    Connect() timed out after
    Shutdown barrier * failed
  figures: |
    /task:{task#}
  explains: [peer-died]
  cause: >-
    Some JAX processes<, such as process {task},> never reached the coordinator or a barrier: they
    crashed, were not started, or are slow.
  fix: >-
    Read the log of the missing hosts for the first error. Start every process, with the same
    num_processes and a coordinator_address that all can reach; if one is only slow, raise the
    timeout (initialization_timeout).
  example: |
    XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: a. Timed out task names:
    /job:jax_worker/replica:0/task:3

peer-died:
  role: symptom
  says: |
    SLICE_FAILURE_
    Polled an error from coordination service
    UNAVAILABLE: *coordination service
    /tensorflow.CoordinationService/<Heartbeat|PollForError>
    stopped sending heartbeats
    heartbeat timeout. This indicates
    JAX distributed service detected fatal errors
    Terminating process because the coordinator detected missing heartbeats
    Coordination service agent in error status
  figures: |
    /task:{task#}
  cause: >-
    Another JAX process< (process {task})> died or stopped its heartbeats, and the coordination
    service ended the rest.
  fix: >-
    Read that host's log for the first error, and see whether its Pod was preempted or OOM-killed.
    Restart all hosts together from a checkpoint; for long stalls, raise heartbeat_timeout_seconds.
  example: |
    F client.h:80] Terminating process because the JAX distributed service detected fatal errors.

process-restarted:
  role: general
  says: |
    tried to connect with a different incarnation
    incarnation ID mismatch
  cause: >-
    A JAX process joined the coordinator twice: it was restarted alone, or two have one process_id.
  fix: >-
    Give every process its own process_id, and restart all hosts together; turn off Ray's retries of
    single tasks (max_retries=0).
  example: |
    ABORTED: /job:jax_worker/replica:0/task:1 unexpectedly tried to connect with a different incarnation.

initialize-too-late:
  says: |
    distributed.initialize() must be called before
    distributed.initialize should only be called once
  cause: jax.distributed.initialize ran after JAX had started, or twice.
  fix: >-
    Call jax.distributed.initialize() once, first, before jax.devices() or any array, in imports
    too. Ray reuses worker processes, so use an actor or max_calls=1; JaxTrainer calls it for you.
  example: |
    RuntimeError: jax.distributed.initialize() must be called before any JAX calls that might initialise the XLA backend.

initialize-arguments:
  says: |
    Distributed JAX not initialized
    Cannot automatically initialize distributed workload
    cluster automatic bootstrap only supports
    coordinator_address should be defined
    Number of processes must be defined
    process id of the current process must be defined
    process_id and num_processes must be nonnegative
    Distributed system is not available
    Unexpected task registered with task_name
  cause: JAX's distributed system was not started, or lacks the right arguments.
  fix: >-
    Call jax.distributed.initialize(coordinator_address, num_processes, process_id) on every host,
    with host 0's address and a process_id from 0 to num_processes - 1.
  example: |
    ValueError: coordinator_address should be defined.

mesh-size:
  says: |
    number of devices in physical mesh * does not match
    cannot create contiguous submeshes
    Constructed mesh contains a "hole"
    Unspecified value unable to be determined with the given ICI
    Number of devices {devices#} <must|does not>
    Number of devices per slice {devices#} does not match
    requires {wanted#} logical devices, but only {devices#}
    Failed to find assignment for logical_axis_index
    cannot reshape array of size {devices#} into shape*mesh
    Mesh requires the ndim of its first argument
  cause: The mesh's shape does not match the number of devices that JAX sees< ({devices})>.
  fix: >-
    Make the product of the mesh's axes equal jax.device_count()<, here {devices}>. If you expected
    more devices, run on every host of the slice, each with all its chips, and for several slices
    set the MEGASCALE_ variables.
  example: |
    ValueError: Number of devices 4 must equal the product of mesh_shape (2, 8)

too-few-devices:
  role: general
  says: |
    Error: *<expected|need|needs|requires> * devices*<got|found|have|only>
    Error: *no <TPU|GPU|accelerator>* found
  cause: The code found fewer accelerator devices than it expects.
  fix: >-
    Request the TPU chips or GPUs for the task, run it on every host, and check that jax[tpu] or the
    CUDA build is installed.
  example: |
    AssertionError: expected 16 devices, got 4

sharding-indivisible:
  says: |
    should be divisible by {parts#}, but it is equal to {size#}
    not evenly divisible by the corresponding mesh axis
    is partitioned {parts#} times, but the dimension size is {size#}
    <batch size|batch_size>* <must be|should be|is not|not> divisible by
    IndivisibleError
  cause: >-
    An array's dimension< of {size}> cannot be sharded evenly over the< {parts}> devices of its mesh
    axis.
  fix: >-
    Make the batch size or that dimension a multiple of <{parts}, >the axis's size, by padding or
    dropping the last batch; or change the mesh or the PartitionSpec.
  example: |
    ValueError: global size of its dimension 0 should be divisible by 16, but it is equal to 100 (full shape: (100, 8))

not-addressable:
  says: |
    spans non-addressable
    <is not|must be|must be a|non> fully addressable
    Cannot copy array to non-addressable device
    Cannot serialize host local
  cause: >-
    One host used an array that is spread over several hosts as if it were local, or the reverse.
  fix: >-
    Gather it with multihost_utils.process_allgather, or read only its addressable_shards. Build
    global arrays with jax.make_array_from_process_local_data.
  example: |
    RuntimeError: Fetching value for `jax.Array` that spans non-addressable (non process local) devices is not possible.

sharding-mismatch:
  says: |
    Received incompatible devices for
    Sharding passed to <pjit|jit> does not match
    ShardingTypeError
    Resource axis: * is not found in mesh
    unbound axis name
    requires a non-empty mesh
  cause: Arrays, shardings or axis names of different meshes or devices meet in one computation.
  fix: >-
    Use one mesh, name only its axes, and place every argument on it with jax.device_put(x,
    NamedSharding(mesh, spec)).
  example: |
    ValueError: Received incompatible devices for jitted computation.

traced-value:
  says: |
    ConcretizationTypeError
    TracerBoolConversionError
    TracerArrayConversionError
    TracerIntegerConversionError
    NonConcreteBooleanIndexError
    Shapes must be 1D sequences of concrete values
    Non-hashable static arguments
  cause: Code under jit used a traced value where Python or NumPy needs a concrete one.
  fix: >-
    Use jnp, jnp.where or lax.cond on traced values, or mark that argument, if hashable, with
    static_argnums.
  example: |
    jax.errors.TracerBoolConversionError: Attempted boolean conversion of traced array with shape bool[].

leaked-tracer:
  says: |
    UnexpectedTracerError
  cause: A traced value escaped from a jitted function through a side effect.
  fix: Return the value from the function, rather than storing it in a global or an attribute.
  example: |
    jax.errors.UnexpectedTracerError: Encountered an unexpected tracer.

donated-buffer:
  says: |
    Array has been deleted
    <buffer|Buffer> has been deleted or donated
    called on deleted or donated buffer
    Donation requested for invalid buffer
  cause: An array was used after it was donated to a jitted function.
  fix: >-
    Use the value that the function returns, or take that argument out of donate_argnums. Let an
    asynchronous checkpoint copy it first.
  example: |
    RuntimeError: Array has been deleted with shape=float32[8].

pallas-on-cpu:
  says: |
    Only interpret mode is supported on CPU backend
  cause: A Pallas kernel was run on the CPU.
  fix: Install jax[tpu] and run the task on a Pod with chips, or pass interpret=True.
  example: |
    ValueError: Only interpret mode is supported on CPU backend.

mosaic-sharded:
  says: |
    Mosaic kernels cannot be automatically partitioned
  cause: A Pallas kernel was called on sharded arrays, which XLA cannot split for it.
  fix: Wrap the call in jax.shard_map, with the arrays' partition specs.
  example: |
    NotImplementedError: Mosaic kernels cannot be automatically partitioned.

mosaic-compile:
  says: |
    Mosaic failed to compile TPU kernel
    Pallas TPU lowering currently requires
    Unimplemented primitive in Pallas
  cause: A Pallas kernel cannot be compiled for this TPU.
  fix: >-
    Make its blocks' last two dimensions multiples of 8 and 128, and upgrade jax[tpu]; or use the
    plain XLA implementation.
  example: |
    MosaicError: INTERNAL: Mosaic failed to compile TPU kernel: unsupported shape cast

xla-flag:
  says: |
    Unknown <flag|flags> in XLA_FLAGS: {flag}
    Unknown command line flag {flag}
  cause: This version does not know a flag<, {flag}>.
  fix: >-
    Remove or correct the flag< {flag}>. TPU flags belong in LIBTPU_INIT_ARGS rather than XLA_FLAGS,
    and change with libtpu's version.
  example: |
    F parse_flags_from_env.cc:224] Unknown flags in XLA_FLAGS: --xla_tpu_enable_x=true

collective-stuck:
  role: wait
  says: |
    This thread has been waiting for * may be stuck
    Termination timeout for * exceeded
  cause: A collective waits for devices that have not joined it.
  fix: >-
    Run the same computation on every host, and look in the stacks for the one that lags. In Python,
    cluster.stacks() shows them.
  example: |
    E rendezvous.cc:38] This thread has been waiting for 10 seconds and may be stuck:

nan-loss:
  role: wait
  says: |
    loss<: |=| = | is | became | |': |": >nan
    invalid value (<nan|inf>) encountered in
    <NaN|non-finite> <loss|gradients>
    Current loss scale already at minimum
  cause: >-
    The loss or a gradient became NaN: training has diverged.
  fix: >-
    Resume from a checkpoint with a lower learning rate, warm-up and gradient clipping; use bfloat16
    or float32 rather than float16, and check the batch for bad values.
  example: |
    step 410 loss nan

checkpoint-exists:
  says: |
    Destination {path} already exists
    StepAlreadyExistsError
    Checkpoint for step * already exists
    Trying to save an outdated checkpoint
  cause: A checkpoint< at {path}> exists already, from an earlier run or another host.
  fix: Resume from the latest step, save to a new directory, or overwrite with force=True.
  example: |
    ValueError: Destination /ckpt/100 already exists.

checkpoint-path:
  says: |
    Checkpoint path should be absolute
    Timed out waiting for array_metadatas base directory creation
  cause: The checkpoint's directory is relative, or is not shared by all hosts.
  fix: Save to an absolute path that every host shares, such as a gs:// bucket.
  example: |
    ValueError: Checkpoint path should be absolute. Got ckpt/1

checkpoint-incomplete:
  says: |
    No checkpoints found in
    NOT_FOUND: Error opening *driver
    Found incomplete checkpoint
    No structure could be identified for the checkpoint
    No steps found in
    Checkpoint at * not found
    NOT_FOUND: Error opening "zarr
  cause: The checkpoint is missing or incomplete, as when a run dies while saving.
  fix: >-
    Check the path, and restore an earlier complete step. Save to storage that all hosts share, and
    call wait_until_finished() before the program exits.
  example: |
    ValueError: Found incomplete checkpoint at gs://b/run/200.

checkpoint-mismatch:
  says: |
    is not compatible with the stored shape
    tree structures do not match
    Dict key mismatch; expected keys
    Error(s) in loading state_dict
    size mismatch for * copying a param
    ScopeParamShapeError
    sharding passed to deserialization should be specified
  cause: The checkpoint does not match the model or mesh that it is restored into.
  fix: >-
    Use the model configuration that it was saved with, and restore into a target with the same
    structure and shapes, and with this run's shardings.
  example: |
    ValueError: Requested shape: (32, 8) is not compatible with the stored shape: (64, 8).

slice-not-reserved:
  says: |
    Failed to reserve TPU <slice|head>
    No subslice of * is schedulable
    waiting for the full * slice to become ready
  figures: |
    of topology {topology}
  cause: Ray could not reserve a whole TPU slice< of topology {topology}>.
  fix: >-
    Make the topology and accelerator type match a worker group, with all its numOfHosts Pods up and
    free, or raise its maxReplicas. The TPU webhook must have labelled the Pods.
  example: |
    TimeoutError: Failed to reserve TPU slice. Requested 1 slice(s) of topology '4x4' with accelerator type 'v6e'.

bad-topology:
  says: |
    Invalid <accelerator topology|topology string|accelerator_type|accelerator type>:
    Total TPU resources * not divisible by
    TPU resources per bundle * evenly divide
    do not divide evenly into the TPU devices available
  cause: The TPU type, topology and chips per worker that were given to Ray do not go together.
  fix: >-
    Use the worker group's own accelerator type and topology, with one worker per host that takes
    all its chips.
  example: |
    ValueError: Invalid accelerator topology: '3x3' for accelerator version: 'v6e'

slow-compile:
  doubtful: true
  role: passing
  says: |
    Very slow compile?
    Constant folding an instruction is taking
    A large amount of constants were captured during lowering
  cause: XLA is taking very long to compile, as with unrolled loops or large captured arrays.
  fix: >-
    Use lax.scan in place of Python loops, pass large arrays as arguments, and set
    JAX_COMPILATION_CACHE_DIR.
  example: |
    [Compiling module jit_step] Very slow compile? If you want to file a bug, run with envvar XLA_FLAGS

fork-after-jax:
  doubtful: true
  role: passing
  says: |
    os.fork() is incompatible with multithreaded code
  cause: The process forked after JAX had started, which can deadlock it.
  fix: Start data loader workers with the spawn method, or before JAX starts, or use num_workers=0.
  example: |
    RuntimeWarning: os.fork() was called. os.fork() is incompatible with multithreaded code, and JAX is multithreaded
