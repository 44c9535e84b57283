# Python's imports and pickling, and installing packages.

module-missing:
  role: general
  says: |
    Error: No module named {module}
    python*: No module named {module}
    System error: No module named {module}
    <failed|exception|import>*No module named {module}
    requires the {module} library but it was not found
    PackageNotFoundError: No package metadata was found for {module}
  explains: [actor-import-failed]
  cause: A Python module<, {module},> is not installed where this code runs.
  fix: >-
    Add that module< ({module:package})> to the image, or to the runtime env's pip; if it is your
    own code, ship it with working_dir or py_modules. Workers do not have what only the notebook or
    the head has.
  example: |
    ModuleNotFoundError: No module named 'cv2'

actor-import-failed:
  role: symptom
  says: |
    The actor with name {name} failed to import on the worker
    This function was not imported properly
  cause: A worker could not import the actor or function< {name}>.
  fix: >-
    Install its dependencies on the workers, in the image or runtime env, and ship your modules with
    working_dir.
  example: |
    RuntimeError: The actor with name Trainer failed to import on the worker.

name-not-in-package:
  role: general
  says: |
    cannot import name {name} from {module}
    AttributeError: module {module} has no attribute {name}
    AttributeError: {name} was removed in
  cause: >-
    The installed version of a package< ({module})> lacks a name< ({name})> that the code expects.
  fix: >-
    Pin <{module:package} and >the packages that use it to versions that go together, the same on
    every Pod. Check too that no file of yours shadows it.
  example: |
    ImportError: cannot import name 'linear_util' from 'jax' (/usr/lib/jax/__init__.py)

circular-import:
  says: |
    most likely due to a circular import
    attempted relative import with no known parent package
  cause: >-
    Modules import each other, a file of yours shadows a package, or a package's file was run as a
    script.
  fix: >-
    Move one import into a function, rename a file that has a package's name, or run it with python
    -m package.module.
  example: |
    ImportError: cannot import name 'a' from partially initialized module 'b' (most likely due to a circular import)

numpy-abi:
  says: |
    numpy.dtype size changed
    compiled using NumPy 1.x cannot be run in
    numpy.core.multiarray failed to import
    No module named 'numpy._core
    _ARRAY_API not found
  cause: NumPy 1 and NumPy 2 are mixed, between packages or between Pods.
  fix: >-
    Pin the same numpy version everywhere: below 2, or upgrade pandas, pyarrow and the others that
    were built for NumPy 1.
  example: |
    ValueError: numpy.dtype size changed, may indicate binary incompatibility.

protobuf-version:
  says: |
    Descriptors cannot <not |>be created directly
    Detected <incompatible|mismatched> Protobuf Gencode/Runtime
    cannot import name '*' from 'google.protobuf
  cause: The installed protobuf does not suit code that was generated for another version.
  fix: >-
    Pin protobuf to the version that the message asks for, or upgrade the package that holds the
    generated code.
  example: |
    TypeError: Descriptors cannot be created directly.

binary-mismatch:
  says: |
    <Error|error>: *undefined symbol:
    version `<GLIBC|GLIBCXX|CXXABI>_*' not found
    operator torchvision::nms does not exist
  cause: A compiled package was built for another version of a library, such as torch or glibc.
  fix: >-
    Reinstall it in a build that matches the installed torch and CUDA versions, or use a newer base
    image.
  example: |
    ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda

library-missing:
  role: general
  says: |
    Error: {library}: cannot open shared object file
    error while loading shared libraries: {library}
  cause: A system library<, {library},> is missing from the image.
  fix: >-
    Install <{library} in the image as >a system package, or add its folder to
    LD_LIBRARY_PATH. For libGL, use opencv-python-headless.
  example: |
    ImportError: libGL.so.1: cannot open shared object file: No such file or directory

not-serializable:
  says: |
    <cannot|can't> pickle {what} <object|objects>
    Can't <pickle|get> local object
    Could not serialize the <function|argument|actor class|put value>
    PicklingError
    was found to be non-serializable
    objects should only be shared between processes through inheritance
    no default __reduce__ due to non-trivial __cinit__
  figures: |
    pickle {what} object
  cause: >-
    Ray cannot pickle something that a task or actor captures, takes or returns<: a {what}>.
  fix: >-
    Create that object< ({what})> inside the task or the actor's __init__, rather than passing or
    capturing it; locks, clients, files and devices cannot be serialized.
    ray.util.inspect_serializability finds it.
  example: |
    TypeError: cannot pickle '_thread.lock' object

unpickle-mismatch:
  says: |
    Can't get attribute {name} on
    unsupported pickle protocol
    code() <takes at most|argument 13 must|expected at>
    TypeError: code expected at
    SystemError: unknown opcode
  cause: >-
    An object was pickled with other versions of Python or a package than those that load it<
    ({name} is missing)>.
  fix: >-
    Use the same Python and package versions in the notebook, the driver and the workers, and define
    the class in a module that all of them have.
  example: |
    AttributeError: Can't get attribute '_unpickle_block' on <module 'pandas._libs.internals'>

exception-not-picklable:
  role: symptom
  says: |
    Failed to <unpickle serialized|deserialize> exception
    UnserializableException
  cause: A task raised an exception that cannot be unpickled, which hides the real error.
  fix: >-
    Read the worker's own log for the original error, and catch it in the task to raise a plain
    RuntimeError(str(error)).
  example: |
    RuntimeError: Failed to unpickle serialized exception

package-not-found:
  says: |
    Could not find a version that satisfies the requirement {package}
    No matching distribution found for {package}
    {package} was not found in the package registry
    there is no version of {package}
    ResolvePackageNotFound
    PackagesNotFoundError
    Invalid requirement: {package}
  cause: >-
    A package<, {package},> cannot be installed: the index has no such name or version for this
    Python.
  fix: >-
    Correct the package's name or version< ({package})> in the runtime env's pip list. If it is
    private or needs its own index, add that index URL, or put it in the image.
  example: |
    ERROR: No matching distribution found for textcleen-utils

package-conflict:
  says: |
    requirements are unsatisfiable
    ResolutionImpossible
    package versions have conflicting dependencies
    No solution found when resolving
    requires a different Python
  cause: The requested packages' versions conflict with each other or with this Python.
  fix: >-
    Loosen or correct the pins that the message names, resolving them first on the cluster's Python
    version; or build them into the image.
  example: |
    ERROR: Cannot install a==1 and b==2 because these package versions have conflicting dependencies.

package-build:
  role: general
  says: |
    Failed <building wheel for|to build> {package}
    metadata-generation-failed
    subprocess-exited-with-error
  cause: A package<, {package},> has no wheel for this Python, and building it failed.
  fix: >-
    Pin a version that has a wheel, or install the package in the image, with the compilers that it
    needs.
  example: |
    ERROR: Failed building wheel for flash-attn

index-unreachable:
  says: |
    Retrying (Retry(total=0*/simple/
    Could not fetch URL */simple/
    Failed to fetch: */simple/
    CondaHTTPError
  explains: [package-not-found]
  cause: The Pod cannot reach the package index.
  fix: >-
    Give the nodes a way out (Cloud NAT or a proxy), set an index URL that they can reach, or
    install the packages in the image.
  example: |
    error: Failed to fetch: `https://example.com/simple/jax/`

requirements-missing:
  says: |
    Could not open requirements file
  cause: pip cannot find the requirements file on the Pod.
  fix: >-
    Put it in the working_dir and give its path under $RAY_RUNTIME_ENV_CREATE_WORKING_DIR, or list
    the packages.
  example: |
    ERROR: Could not open requirements file: [Errno 2] No such file or directory: 'requirements.txt'

script-missing:
  says: |
    can't open file {path}
  cause: The entrypoint's script<, {path},> is not on the Pod.
  fix: >-
    Put the script in the image, a volume or the runtime env's working_dir, and give its path from
    there.
  example: |
    python: can't open file '/home/ray/train.py': [Errno 2] No such file or directory

bad-arguments:
  says: |
    error: unrecognized arguments: {names*}
    error: the following arguments are required: {names*}
    error: argument {names}:
    Error: No such option: {names}
    FATAL Flags parsing error
  cause: The program refused its command line< ({names})>.
  fix: Correct the arguments< {names}> in the entrypoint or rayStartParams, and check their quoting.
  example: |
    train.py: error: unrecognized arguments: --lr 0.1

daemon-children:
  says: |
    daemonic processes are not allowed to have children
    An attempt has been made to start a new process before the
    signal only works in main thread
  cause: The code starts processes or sets signals from a place where Python does not allow it.
  fix: >-
    Start them from the main thread of an ordinary process, under if __name__ == "__main__", or use
    Ray tasks in place of multiprocessing.
  example: |
    AssertionError: daemonic processes are not allowed to have children
