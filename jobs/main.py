"""The entry point for `ray job submit`: any qe-ray command, on the cluster that the job lands on."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # the uploaded checkout, not an installed release

from qe_ray.cli import main

raise SystemExit(main())
