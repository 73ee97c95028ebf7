"""The programs of the release that benchmarks compare this Weir with."""

import os
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rig import HERE, TARGET

COMMIT = "8b6aa6d"


class Programs(NamedTuple):
    weir: str
    fleet: str


@cache
def programs() -> Programs:
    """Returns `weir` and `fleet` from the folder in WEIR_RELEASED, or else builds them from git, once."""
    if given := os.environ.get("WEIR_RELEASED"):
        return Programs(str(Path(given).resolve() / "weir"), str(Path(given).resolve() / "fleet"))
    folder = TARGET / f"released-{COMMIT}"
    weir, fleet = folder / "target/release/weir", folder / "target/release/examples/fleet"
    if not (weir.exists() and fleet.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=HERE.parent)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        build = ["cargo", "build", "--release", "--locked", "--workspace", "--bins", "--examples"]
        env = os.environ | {"CARGO_TARGET_DIR": str(folder / "target")}
        subprocess.run(build, cwd=folder, env=env, check=True)
    return Programs(str(weir), str(fleet))
