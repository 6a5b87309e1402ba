"""d3rlpy's SAC, timed. It runs in d3rlpy's own environment, and imports nothing of ope-bench.

python d3rlpy_sac.py LOG.npz WIDTH BATCH_SIZE UPDATES LAYER_NORM prints the CPU seconds of an update.
"""

import sys
import time
from contextlib import redirect_stdout

import d3rlpy
import numpy as np

if __name__ == "__main__":
    width, batch_size, updates, layer_norm = map(int, sys.argv[2:])
    with redirect_stdout(sys.stderr):
        dataset = d3rlpy.dataset.MDPDataset(**np.load(sys.argv[1]))
        actor = d3rlpy.models.VectorEncoderFactory([width, width])
        critic = d3rlpy.models.VectorEncoderFactory([width, width], use_layer_norm=bool(layer_norm))
        encoders = {"actor_encoder_factory": actor, "critic_encoder_factory": critic}
        sac = d3rlpy.algos.SACConfig(batch_size=batch_size, **encoders).create()
        silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        first, last = (time.process_time() for _ in sac.fitter(dataset, 2 * updates, updates, **silent))
    print((last - first) / updates)
