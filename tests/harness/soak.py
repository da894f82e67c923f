"""The two variables that seeded tests heed: FLOEFS_SEED, and FLOEFS_SOAK=1 for the long form."""

import os

SEED = int(os.environ.get("FLOEFS_SEED", "1"))
IS_SOAK = os.environ.get("FLOEFS_SOAK", "0") != "0"
