"""`python -m kuberay_nb`, for where the command is not on PATH."""

import sys

from kuberay_nb._cli.main import main

sys.exit(main())
