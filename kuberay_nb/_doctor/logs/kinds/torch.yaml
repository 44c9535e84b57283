# PyTorch, CUDA and NCCL.

cuda-out-of-memory:
  says: |
    CUDA out of memory
    CUDA error: out of memory
    Cuda failure*out of memory
    CUBLAS_STATUS_ALLOC_FAILED
    CUDA_ERROR_OUT_OF_MEMORY
    torch.<cuda.|>OutOfMemoryError
  figures: |
    Tried to allocate {wanted#}
    total capac* of {total#}
    ; {total#} total capacity
  cause: The GPU ran out of memory<, allocating {wanted}>< on a device of {total}>.
  fix: >-
    Reduce the batch size or sequence length, use gradient checkpointing or a lower precision, or
    shard the model over more GPUs. Give each process its own GPU with num_gpus=1; in vLLM, lower
    gpu_memory_utilization or max_num_seqs.
  example: |
    torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 21.96 GiB

no-gpu:
  says: |
    No CUDA GPUs are available
    Found no NVIDIA driver
    no CUDA-capable device is detected*Error
    Error*no CUDA-capable device is detected
    Attempting to deserialize object on a CUDA device
    <Error|Exception>*libcuda.so.1: cannot open shared object
    NVMLError_LibraryNotFound
    ProcessGroupNCCL is only supported with GPUs
    No visible GPU devices
    Failed to infer device type
  cause: >-
    This process sees no GPU. Ray hides them from tasks that ask for none, and the head often has
    none.
  fix: >-
    Request one with num_gpus=1 or use_gpu=True, on a group with nvidia.com/gpu in its limits and
    the driver's libraries on LD_LIBRARY_PATH. Where there is no GPU, move tensors to the CPU or
    load with map_location="cpu".
  example: |
    RuntimeError: No CUDA GPUs are available

torch-without-cuda:
  says: |
    Torch not compiled with CUDA enabled
    Distributed package doesn't have NCCL built in
  cause: The installed PyTorch is a CPU-only build.
  fix: Install a CUDA build of torch, or use a GPU image.
  example: |
    AssertionError: Torch not compiled with CUDA enabled

cuda-driver-old:
  says: |
    CUDA driver version is insufficient
    NVIDIA driver on your system is too old
    provided PTX was compiled with an unsupported toolchain
    unsupported display driver / cuda driver combination
    Driver/library version mismatch
    forward compatibility was attempted on non supported HW
  explains: [no-gpu, gpu-fallback]
  cause: The node's NVIDIA driver is too old for the image's CUDA, or does not match it.
  fix: >-
    Upgrade the driver (on GKE, gpu-driver-version=latest for the node pool), or install a build for
    an older CUDA version.
  example: |
    RuntimeError: The NVIDIA driver on your system is too old (found version 11040).

gpu-architecture:
  says: |
    no kernel image is available for execution
    is not compatible with the current PyTorch installation
    FlashAttention only supports Ampere
    is not supported for the current GPU. Minimum capability
  cause: The installed kernels were not built for this GPU's compute capability.
  fix: >-
    Install a build that supports this GPU, choose another attention or quantization backend, or use
    a newer GPU type.
  example: |
    RuntimeError: CUDA error: no kernel image is available for execution on the device

no-bfloat16:
  says: |
    Bfloat16 is only supported on GPUs with compute capability
    <doesn't|does not> support <bf16|bfloat16>*Ampere
    Current CUDA Device does not support bfloat16
  cause: This GPU has no bfloat16, which needs compute capability 8.0.
  fix: Use float16 (dtype="half"), or a newer GPU such as an L4 or A100.
  example: |
    ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.

cuda-assert:
  says: |
    device-side assert triggered
    Assertion `*` failed*index
    block: [*thread: [*Assertion
  cause: A GPU kernel's assertion failed, most often for an index or label that is out of range.
  fix: >-
    Check token IDs against the embedding's size and labels against the number of classes. Run with
    CUDA_LAUNCH_BLOCKING=1, or on the CPU, for the true line.
  example: |
    RuntimeError: CUDA error: device-side assert triggered

cuda-illegal-access:
  says: |
    an illegal <memory access|instruction> was encountered
    CUDA_ERROR_ILLEGAL_ADDRESS
    unspecified launch failure
  cause: A GPU kernel accessed memory that it may not.
  fix: >-
    Run with CUDA_LAUNCH_BLOCKING=1 to find the kernel, and upgrade or avoid it (in vLLM, try
    enforce_eager). If it is always one node, replace that node.
  example: |
    RuntimeError: CUDA error: an illegal memory access was encountered

gpu-index:
  says: |
    invalid device ordinal
    Duplicate GPU detected
  cause: A process chose a GPU that it does not have, or that another rank has.
  fix: >-
    Give each worker one GPU with num_gpus=1, and use ray.train.torch.get_device() or cuda:0, as Ray
    sets CUDA_VISIBLE_DEVICES. Start no more ranks than there are GPUs.
  example: |
    RuntimeError: CUDA error: invalid device ordinal

cuda-libraries:
  role: general
  says: |
    CUDNN_STATUS_<NOT_INITIALIZED|INTERNAL_ERROR|SUBLIBRARY|VERSION>
    CUBLAS_STATUS_NOT_INITIALIZED
    DNN library initialization failed
    Loaded runtime CuDNN library
    cuDNN version incompatibility
    detected CUDA version * mismatches
    compiled with different CUDA <major |>versions
  cause: >-
    cuDNN or cuBLAS could not start: its version does not match, or the GPU's memory is full.
  fix: >-
    Install the CUDA libraries that the framework was built with, keep others off LD_LIBRARY_PATH,
    and leave GPU memory free.
  example: |
    XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed.

cuda-fork:
  says: |
    Cannot re-initialize CUDA in forked subprocess
  cause: A process forked after it had started CUDA.
  fix: >-
    Use the spawn start method (for vLLM, VLLM_WORKER_MULTIPROC_METHOD=spawn), or touch CUDA only
    after the fork.
  example: |
    RuntimeError: Cannot re-initialize CUDA in forked subprocess.

tensor-devices:
  says: |
    Expected all tensors to be on the same device
    Input type * and weight type * should be the same
    can't convert cuda:* device type tensor to numpy
  cause: Tensors on different devices, or of different types, meet in one operation.
  fix: >-
    Move the model and each batch to the same device with .to(device), and results back with .cpu().
  example: |
    RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!

shape-mismatch:
  role: general
  says: |
    shapes cannot be multiplied
    The size of tensor a * must match the size of tensor b
    Incompatible shapes for broadcasting
    dot_general requires contracting dimensions to have the same shape
    operands could not be broadcast together
    stack expects each tensor to be equal size
  cause: Two arrays' shapes do not match.
  fix: >-
    Compare the shapes in the message with the model's dimensions, and reshape or pad the input;
    check the last batch too.
  example: |
    RuntimeError: mat1 and mat2 shapes cannot be multiplied (32x512 and 768x10)

shared-memory-full:
  says: |
    insufficient shared memory (shm)
    dataloader's workers are out of shared memory
    unable to <write to file|allocate shared memory|open shared memory object>*torch_
    unable to allocate shared memory
    Error while <creating|attaching to> shared memory segment
    /dev/shm*No space left on device
    DataLoader worker * killed by signal: Bus error
    NCCL WARN *<posix_fallocate|/dev/shm>
  explains: [native-crash, disk-full]
  cause: Shared memory (/dev/shm) is too small for the data loader or NCCL.
  fix: >-
    Mount a larger /dev/shm, an emptyDir with medium Memory, beyond what Ray's object store takes;
    or lower the loader's num_workers.
  example: |
    ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).

nccl-timeout:
  role: general
  says: |
    Watchdog caught collective operation timeout
    NCCL <operations have failed or timed out|communicator was aborted>
    Timed out waiting *ms for <recv|send> operation
    ProcessGroupNCCL's watchdog got stuck
    failed to pass monitoredBarrier
  figures: |
    OpType={operation}
  cause: >-
    An NCCL or Gloo collective< ({operation})> timed out: some rank never joined it, as it died,
    lags or took another path.
  fix: >-
    Find the rank that is missing and read its log. Have every rank make the same collective calls
    with as many batches; if one is only slow, as when it saves or evaluates, raise the timeout
    (TorchConfig's timeout_s).
  example: |
    [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE) ran for 600012 milliseconds

nccl-network:
  role: general
  says: |
    NCCL WARN *<Connect to|no socket interface|Bootstrap|Got completion>
    socketStartConnect: Connect to
    Gloo connectFullMesh failed
    Unable to find <address|interface> for
  cause: NCCL or Gloo cannot connect between Pods.
  fix: >-
    Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to the Pods' interface (eth0), let network
    policies pass all ports between workers, and try NCCL_IB_DISABLE=1. NCCL_DEBUG=INFO shows what
    it chose.
  example: |
    NCCL WARN socketStartConnect: Connect to 10.0.0.4<41021> failed : Software caused connection abort

nccl-error:
  role: symptom
  says: |
    NCCL error
    ncclSystemError
    ncclInternalError
    ncclUnhandledCudaError
    NCCL operation * failed
  cause: NCCL failed, most often for its network settings, a small /dev/shm or a lost rank.
  fix: >-
    Run with NCCL_DEBUG=INFO and read the first WARN. Check NCCL_SOCKET_IFNAME, the size of
    /dev/shm, and that the driver suits the image's CUDA.
  example: |
    torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error

rank-lost:
  role: symptom
  says: |
    Connection <closed|reset> by peer
    ncclRemoteError
    remote process exited or there was a network error
  cause: The other end closed the connection, most often because that rank or process died.
  fix: >-
    Read the log of the peer that failed first, and see whether its Pod was OOM-killed or preempted.
  example: |
    RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.1.5]:4312

rendezvous-timeout:
  role: symptom
  says: |
    client socket has <timed out|failed to connect>
    Timed out initializing process group
    Timed out after * waiting for clients
    RendezvousTimeoutError
    DistStoreError
    DistNetworkError
  cause: Not every rank reached PyTorch's rendezvous.
  fix: >-
    Start all ranks, with one WORLD_SIZE and a MASTER_ADDR and MASTER_PORT that every Pod can reach,
    and read the log of those that are missing.
  example: |
    torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 clients joined.

process-group-missing:
  says: |
    Default process group has not been initialized
    environment variable {name} expected, but not set
  cause: torch.distributed is not set up in this process< ({name} is not set)>.
  fix: >-
    Run the code in TorchTrainer, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT and call
    init_process_group.
  example: |
    ValueError: Default process group has not been initialized, please make sure to call init_process_group.

ddp-unused-parameters:
  says: |
    Expected to have finished reduction in the prior iteration
  cause: Some parameters got no gradient, which DistributedDataParallel waits for.
  fix: Pass find_unused_parameters=True, or freeze the parameters that the loss does not use.
  example: |
    RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one.

weights-only:
  says: |
    Weights only load failed
  cause: Since PyTorch 2.6, torch.load refuses files that hold more than weights.
  fix: >-
    Allow those classes with torch.serialization.add_safe_globals, or pass weights_only=False for a
    file that you trust.
  example: |
    _pickle.UnpicklingError: Weights only load failed.

torch-xla-started:
  says: |
    Runtime is already initialized. Do not use the XLA device
    PJRT_DEVICE is not set
    Unsupported nprocs
  cause: torch_xla was started too early or without its settings.
  fix: >-
    Set PJRT_DEVICE=TPU, use the XLA device only inside the spawned function, and leave nprocs as
    None.
  example: |
    RuntimeError: Runtime is already initialized. Do not use the XLA device before calling xmp.spawn.

compiler-missing:
  says: |
    Failed to find C compiler
    CUDA_HOME <environment variable is not set|does not exist>
    Python.h: No such file
    command '<gcc|g++|cc|nvcc>' failed: No such file
    Could not find nvcc
  cause: Something is compiled as it installs or runs, and the image has no compiler or headers.
  fix: >-
    Add build-essential, and for CUDA code the CUDA toolkit, to the image, or install a prebuilt
    wheel.
  example: |
    RuntimeError: Failed to find C compiler. Please specify via CC environment variable.
