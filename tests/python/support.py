"""Where the command and the test data are. `PROFGEN` names another build than the debug one."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TESTDATA = REPOSITORY / "testdata"
PROFGEN = Path(os.environ.get("PROFGEN", REPOSITORY / "target/debug/profgen")).absolute()
