"""The one logger for progress and warnings. The command line sends it to stderr."""

import logging

progress = logging.getLogger("ope_bench")
