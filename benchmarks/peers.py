"""One workload in Flower or pfl. Runs in the peers' own environment, in turns with our runs.

python -m benchmarks.peers FRAMEWORK LAYOUT FOLDER RESULT

FOLDER has settings.json and start.safetensors. The file RESULT gets the final accuracy.
"""

import os
import sys
from pathlib import Path

from benchmarks.in_flower import flower
from benchmarks.in_pfl import pfl
from benchmarks.textbook import load_work
from benchmarks.turns import clock

if __name__ == "__main__":
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0", RAY_USAGE_STATS_ENABLED="0", PFL_PYTORCH_DEVICE="cpu"
    )
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # on any system, holds Ray to loopback
    framework, layout, folder, result = sys.argv[1:]
    source = (folder, layout == "channels_last")
    weights = {"flower": flower, "pfl": pfl}[framework](source, clock().round_ended)
    Path(result).write_text(str(load_work(*source).accuracy(weights)))
