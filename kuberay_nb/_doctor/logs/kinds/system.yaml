# The operating system, the network and cloud storage.

oom-killed:
  says: |
    Out of memory: Kill<ed|> process
    Memory cgroup out of memory
    OOMKilled
    oom-kill
    DataLoader worker * killed by signal: Killed
  explains: [sigkill, worker-killed]
  cause: The kernel's OOM killer ended a process at the Pod's memory limit.
  fix: >-
    Raise the Pod's memory limit, or use less memory: fewer tasks or loader workers at once, and
    smaller batches.
  example: |
    Memory cgroup out of memory: Killed process 812 (ray::fit)

sigkill:
  role: general
  says: |
    exit<| >code<:| :|=|> <137|-9>
    ^Killed$
    line *: * Killed
    <signal|died with|Signal 9> *SIGKILL
  cause: >-
    The process was killed with SIGKILL, most often by the kernel's OOM killer at the Pod's memory
    limit.
  fix: >-
    Raise the memory limit of its Pod, which for a job's driver is the head by default, or load less
    at once and move heavy work into tasks.
  example: |
    Job entrypoint command failed with exit code 137, last available logs (truncated to 20,000 chars):

sigterm:
  role: symptom
  says: |
    SIGTERM received
    received <signal |>SIGTERM
    process receives a SIGTERM
    exit code <143|-15>
  explains: [worker-exited]
  cause: >-
    The process was told to stop (SIGTERM), as when its Pod is preempted, evicted, scaled down or
    deleted, or the job is stopped.
  fix: >-
    See the Pod's events for who ended it. Save checkpoints and allow retries, or use on-demand
    nodes.
  example: |
    *** SIGTERM received at time=1700000000 on cpu 3 ***

host-memory:
  says: |
    ^MemoryError
    Unable to allocate {size#} for an array
    std::bad_alloc
    Cannot allocate memory
    can't allocate memory
    ArrowMemoryError
  cause: The process ran out of host memory<, allocating {size}>.
  fix: Load less at once, in smaller batches or chunks, or raise the Pod's memory limit.
  example: |
    numpy.core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array with shape (100000, 100000)

native-crash:
  role: general
  says: |
    <Fatal Python error: |>Segmentation fault
    <SIGSEGV|SIGBUS|SIGFPE> *received <at|by>
    Fatal Python error: Bus error
    Bus error (core dumped)
    exit code <139|-11>
    double free or corruption
    free(): invalid pointer
  explains: [worker-killed]
  cause: Native code crashed the process, as with a segmentation fault.
  fix: >-
    The top frames of the stack name the library: upgrade it or pin versions that go together, and
    do not fork after it has started. PYTHONFAULTHANDLER=1 shows the Python line.
  example: |
    *** SIGSEGV received at time=1700000000 on cpu 3 ***

check-failed:
  role: general
  says: |
    Check failed: {check*}
  cause: An internal check in native code failed, and it aborted the process.
  fix: >-
    The file before "Check failed" names the library. Act on what the check says, or upgrade that
    library; if it is Ray, see its logs in /tmp/ray/session_latest/logs.
  example: |
    F0101 literal.cc:12] Check failed: shape.IsArray()

illegal-instruction:
  says: |
    Illegal instruction (core dumped)
    Fatal Python error: Illegal instruction
    SIGILL received
    built using AVX instructions, which your CPU
  cause: A package uses instructions that the node's processor lacks.
  fix: Use a build for that processor, or a newer machine type.
  example: |
    Fatal Python error: Illegal instruction

wrong-architecture:
  says: |
    exec format error
  cause: The image or program is for another processor.
  fix: Build it for the nodes' architecture.
  example: |
    exec /bin/bash: exec format error

bash-missing:
  says: |
    /bin/bash<"|:|":> *no such file or directory: unknown
    exec*/bin/bash*no such file
  cause: The image has no bash.
  fix: >-
    Add bash to the image: the operator starts Ray with it.
  example: |
    exec: "/bin/bash": stat /bin/bash: no such file or directory

command-missing:
  role: general
  says: |
    {command}: command not found
    sh: *: {command}: not found
    executable file not found in
  cause: A command<, {command},> is not in the image or not on the PATH.
  fix: Correct the command's name, or install it< ({command})> in the image.
  example: |
    /bin/sh: 1: torchrun: not found

shell-syntax:
  says: |
    syntax error near unexpected token
    unexpected EOF while looking for matching
    Syntax error: <Unterminated quoted string|"(" unexpected>
  cause: The shell cannot parse the command.
  fix: Correct the quoting in the entrypoint, or put the command in a script.
  example: |
    /bin/bash: -c: line 1: syntax error near unexpected token `('

disk-full:
  says: |
    No space left on device
    Disk quota exceeded
    Not enough <free |>disk space*Error
    OSError: Not enough disk space
  cause: A disk or volume is full.
  fix: >-
    Mount a larger volume where it writes. Spill to one, point caches (HF_HOME, TMPDIR) and
    checkpoints at a volume or bucket, or free disk space. In Python, kn.SpillVolume(size) is a
    volume for spilling.
  example: |
    OSError: [Errno 28] No space left on device

evicted:
  says: |
    The node was low on resource: {resource}
    ephemeral local storage usage exceeds
    Usage of EmptyDir volume * exceeds the limit
  explains: [node-died, sigterm]
  cause: Kubernetes evicted the Pod for using too much disk or memory< ({resource})>.
  fix: >-
    Raise its ephemeral-storage or memory request and limit, or spill to a larger volume. In Python,
    kn.SpillVolume(size) is such a volume.
  example: |
    The node was low on resource: ephemeral-storage.

open-files:
  says: |
    Too many open files
    received 0 items of ancdata
  cause: The process reached its limit on open files.
  fix: >-
    Raise the limit on open files: set RAY_START_ULIMIT_OPEN_FILES, or with an older operator, run
    ulimit -n in an overwritten command. Close files and connections, and run fewer workers.
  example: |
    OSError: [Errno 24] Too many open files

thread-limit:
  says: |
    can't start new thread
    pthread_create* <failed|Resource temporarily unavailable>
    <thread|fork>: *Resource temporarily unavailable
    Thread creation failed
  cause: The Pod reached its limit on threads and processes.
  fix: >-
    Run fewer workers on each Pod and set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1, or raise the
    nodes' pod PID limit.
  example: |
    RuntimeError: can't start new thread

port-in-use:
  says: |
    Address already in use
    EADDRINUSE
    Failed to <bind to address|add port to server|start the grpc server>
  cause: A port is already in use, often by a process of an earlier run.
  fix: Free that port or choose another; hostNetwork shares the node's.
  example: |
    OSError: [Errno 98] Address already in use

mount-died:
  says: |
    Transport endpoint is not connected
    Stale file handle
  cause: A mounted bucket or file system has gone away.
  fix: >-
    A FUSE or NFS mount died, most often for lack of memory. For a bucket, raise the Pod's
    annotation gke-gcsfuse/memory-limit; only a new Pod gets the mount back.
  example: |
    OSError: [Errno 107] Transport endpoint is not connected: '/data'

read-only-disk:
  says: |
    Read-only file system
  figures: |
    file system: {path}
  cause: The code writes to a read-only file system<, at {path}>.
  fix: Mount a writable volume at that path, or write elsewhere.
  example: |
    OSError: [Errno 30] Read-only file system: '/models/cache'

home-not-writable:
  says: |
    Permission denied: '/home/ray
  cause: This user may not write to /home/ray.
  fix: >-
    Only user 1000 may write to /home/ray in Ray's images: run as that user, or set HOME to a
    volume.
  example: |
    PermissionError: [Errno 13] Permission denied: '/home/ray/.cache'

permission-denied:
  role: general
  says: |
    [Errno 13] Permission denied
    Permission denied: '/
    sh: *: Permission denied
    mkdir: *Permission denied
  figures: |
    Permission denied: {path}
  cause: The Pod's user may not use a path<, {path}>.
  fix: >-
    If that path is a volume, set securityContext.fsGroup on the Pod. Otherwise use a folder that
    the user owns, or change its permissions in the image.
  example: |
    PermissionError: [Errno 13] Permission denied: '/mnt/out'

file-missing:
  role: general
  says: |
    FileNotFoundError
  figures: |
    No such file or directory: {path}
  cause: A file<, {path},> is not on the Pod where this ran.
  fix: >-
    Check the path< {path}>. Pods do not share their disks: put the file in a bucket, a shared
    volume or the runtime env's working_dir.
  example: |
    FileNotFoundError: [Errno 2] No such file or directory: '/data/train.csv'

bucket-forbidden:
  says: |
    does not have storage.{permission} access
    Permission 'storage.{permission}' denied
    403*storage.googleapis.com
    Provided scope(s) are not authorized
    insufficient authentication scopes
    An error occurred (<AccessDenied|403|InvalidAccessKeyId|ExpiredToken>)
    AWS Error ACCESS_DENIED
  figures: |
    does not have storage.{permission} access
  cause: The Pod's identity lacks permission for the bucket< (storage.{permission})>.
  fix: >-
    Grant the Pod's service account a role on the bucket, such as roles/storage.objectUser, through
    Workload Identity, and set serviceAccountName on the head and the workers.
  example: |
    Forbidden: 403 Caller does not have storage.objects.create access to the Google Cloud Storage object.

no-credentials:
  says: |
    DefaultCredentialsError
    NoCredentialsError
    Unable to locate credentials
    google.auth.exceptions.RefreshError
    Anonymous caller does not have storage.* access
  cause: The Pod has no cloud credentials that work.
  fix: >-
    Turn on Workload Identity, and run the Pods as a service account that is granted a role on the
    bucket; or mount credentials from a Secret.
  example: |
    google.auth.exceptions.DefaultCredentialsError: Your default credentials were not found.

bucket-missing:
  says: |
    specified bucket does not exist
    NoSuchBucket
    No such object: {path}
  cause: A bucket or object<, {path},> does not exist.
  fix: Correct the bucket's name and the path, or create it.
  example: |
    google.api_core.exceptions.NotFound: 404 The specified bucket does not exist.

api-key-missing:
  says: |
    api_key not configured
    No API key configured
    api_key client option must be set
    Incorrect API key provided
  cause: A service's API key is missing or wrong on this Pod.
  fix: Set its variable, such as WANDB_API_KEY, from a Secret on the head and the workers.
  example: |
    wandb.errors.UsageError: api_key not configured (no-tty).

rate-limited:
  role: general
  says: |
    429*Too Many Requests
    TooManyRequests
    exceeded the rate limit
    rateLimitExceeded
    RateLimitError
    Please reduce your request rate
  cause: A service is limiting the rate of requests (429).
  fix: >-
    Retry with back-off and make fewer requests at once. Download once into a shared cache or
    bucket, with a token such as HF_TOKEN, and let one host write each object.
  example: |
    HfHubHTTPError: 429 Client Error: Too Many Requests for url

dns-failed:
  role: general
  says: |
    Temporary failure in name resolution
    Name or service not known
    DNS resolution failed
    NameResolutionError
    Could not resolve host
  cause: A host name cannot be resolved (DNS).
  fix: >-
    Check the name, with its namespace, that its Service exists, and that network policies let the
    Pod reach cluster DNS on port 53.
  example: |
    socket.gaierror: [Errno -3] Temporary failure in name resolution

certificate:
  says: |
    CERTIFICATE_VERIFY_FAILED
    certificate signed by unknown authority
    Handshake failed with fatal error SSL_ERROR_SSL
  cause: A TLS certificate could not be verified.
  fix: >-
    Add the CA's certificate to the image and name it in SSL_CERT_FILE or REQUESTS_CA_BUNDLE; check
    that the certificate is in date and names that host.
  example: |
    ssl.SSLCertVerificationError: [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed

connection-refused:
  role: symptom
  says: |
    Connection refused
    Network is unreachable
    No route to host
    failed to connect to all addresses
    Max retries exceeded with url
  cause: >-
    A connection failed: nothing listens at that address, or the network does not let it through.
  fix: >-
    Check the address and port, that the server is up, and the network policies. Private nodes need
    Cloud NAT to reach the internet.
  example: |
    ConnectionRefusedError: [Errno 111] Connection refused

fatal-line:
  role: symptom
  says: |
    ^F{date#} *.<cc|h>:
    : F <external|tensorflow>/
  cause: Native code logged a fatal error, and aborted the process.
  fix: >-
    Act on what that line says; its file names the library. Install versions of it and its plugins
    that go together.
  example: |
    F0101 00:00:01.5 12 pjrt_client.cc:487] Non-OK-status: status
