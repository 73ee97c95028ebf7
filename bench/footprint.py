"""Benchmarks what the full and the small gateway take of a box: flash, memory, time to start, and the
link's bytes for a new decoder."""

import gzip
import lzma
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rig import GATEWAY, HERE, LOAD, POLICY, SMALL_GATEWAY, TARGET, WEIR, Process, Rig, megabytes, until

BUILDS = {"full": GATEWAY, "small": SMALL_GATEWAY}
# The built-in relay's WebAssembly as each build leaves it, by the profile that it is compiled with.
RELAYS = {
    profile: TARGET / folder / "modules/wasm32-unknown-unknown" / profile / "weir_relay_component.wasm"
    for folder, profile in [("release", "module"), ("small", "module-small")]
}
MINUTES = 10
# MQTT 3.1.1: a connection with a clean session, and then a reading at QoS 1.
CONNECT = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01p"
PUBLISH = b"\x32\x0f\x00\x0asdm/load/a\x00\x011"
CONNACK_AND_PUBACK = b"\x20\x02\x00\x00\x40\x02\x00\x01"


def rig_for(new_rig: Callable[[], Rig], build: str) -> Rig:
    rig = new_rig()
    rig.gateway_program = BUILDS[build]
    return rig


def is_acknowledged(port: int) -> bool:
    try:
        with socket.create_connection(("127.0.0.1", port)) as link:
            link.sendall(CONNECT + PUBLISH)
            return link.makefile("rb").read(len(CONNACK_AND_PUBACK)) == CONNACK_AND_PUBACK
    except ConnectionRefusedError:
        return False


def first_start_seconds(rig: Rig) -> float:
    began = time.perf_counter()
    rig.gateway(ready="")
    until(partial(is_acknowledged, rig.local), pause=0.002)
    seconds = time.perf_counter() - began
    rig.close()
    return seconds


def deploy(rig: Rig, module: str) -> None:
    url = f"http://127.0.0.1:{rig.http}"
    command = [WEIR, "deploy", module, "--to", "all", "--url", url]
    subprocess.run(command, cwd=rig.folder, check=True, capture_output=True)


def build_decoder(rig: Rig) -> str:
    """Builds the level logger as `weir module new` writes it."""
    rig.run(WEIR, "module", "new", "level-logger")
    folder, triple = TARGET / "decoder", "wasm32-unknown-unknown"
    options = ["--release", "--target", triple, "--target-dir", str(folder)]
    rig.run("cargo", "build", "--quiet", "--manifest-path", "level-logger/Cargo.toml", *options)
    return str(folder / triple / "release/level_logger.wasm")


def deployment_bytes(rig: Rig, decoder: str) -> float:
    """Returns what the gateway's meter counts over TLS, in both directions and with every header."""
    rig.central("certificates = true")
    wells = (HERE.parent / "examples/level-logger/policy.toml").read_text()
    rig.gateway(rig.secure_uplink(), f"{rig.run(WEIR, 'keygen')}[[stream]]\n{wells}")
    time.sleep(3)
    before = rig.metric("uplink_bytes_total")
    deploy(rig, decoder)
    time.sleep(3)
    return rig.metric("uplink_bytes_total") - before


def footprint(new_rig: Callable[[], Rig]) -> None:
    decoder = build_decoder(new_rig())
    for build, program in BUILDS.items():
        content = Path(program).read_bytes()
        plain, gz, xz = (
            len(form) / 1e6 for form in (content, gzip.compress(content), lzma.compress(content))
        )
        start = statistics.median(first_start_seconds(rig_for(new_rig, build)) for _ in range(5))
        billed = deployment_bytes(rig_for(new_rig, build), decoder)
        print(f"{build}: {plain:.1f} MB, {gz:.2f} MB with gzip, {xz:.2f} MB with xz")
        print(f"{build}: first start to first acknowledgement {start:.2f} s")
        print(f"{build}: {billed / 1e3:.1f} kB billed for deploying the level logger's decoder")


def memory(rig: Rig, name: str, series: int, profile: str) -> str:
    """Runs a new gateway with a reading a second for each series, and swaps its relay half way."""
    rig.central()
    gateway = rig.gateway(streams=f"{rig.run(WEIR, 'keygen')}[[stream]]\n{POLICY}")
    rig.run(WEIR, "module", "pack", str(RELAYS[profile]), "--out", "relay.wasm")
    # An empty custom section gives the module a digest of its own, so the full gateway fetches it too.
    with (rig.folder / "relay.wasm").open("ab") as relay:
        relay.write(b"\x00\x02\x01x")
    devices, messages = series // 5, series // 5 * 60 * MINUTES
    publisher = rig.start("", LOAD, "publish", str(rig.local), str(messages), str(devices), str(devices))
    sizes, began = [], time.monotonic()
    for minute in range(1, MINUTES + 1):
        time.sleep(max(0, began + 60 * minute - time.monotonic()))
        sizes.append(f"{megabytes(gateway, 'VmRSS'):.1f}")
        if minute == MINUTES // 2:
            deploy(rig, "relay.wasm")
    publisher.wait()
    until(lambda: rig.query("SELECT count(*) FROM load")[0][0]["low"] == messages, pause=1)
    peak = megabytes(gateway, "VmHWM")
    run = f"{name}, {series} series, swapping to a relay of the profile {profile}"
    return f"{run}: at most {peak:.1f} MB resident; after each minute {', '.join(sizes)}"


def written_bytes(process: Process) -> int:
    """Returns the kernel's count of the whole pages that a process has caused to be written to storage."""
    lines = Path(f"/proc/{process.pid}/io").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("write_bytes"))


def flash(rig: Rig, sync: str, period: str) -> str:
    """Runs a gateway with a message a second, and scales what it writes after its first cut to a day."""
    rig.central()
    policy = POLICY.replace('"1m"', f'"{period}"')
    gateway = rig.gateway(streams=f"[journal]\nsync = '{sync}'\n[[stream]]\n{policy}")
    rig.start("", LOAD, "publish", str(rig.local), str(60 * (MINUTES + 3)), "1", "1")
    time.sleep(75)
    before = written_bytes(gateway)
    time.sleep(60 * MINUTES)
    written = written_bytes(gateway) - before
    if not written:
        raise RuntimeError("the kernel counts no writes in the scratch folder; set TMPDIR to one on a disk")
    return f"sync = {sync}, period = {period}: {written * 1440 / MINUTES / 1e6:.1f} MB written a day"


def soak(new_rig: Callable[[], Rig]) -> None:
    """The runs load the machine little, so they share their ten minutes."""
    loads = [
        ("small", 500, "module-small"),
        ("small", 500, "module"),
        ("small", 5_000, "module-small"),
        ("full", 5_000, "module"),
    ]
    runs: list[Callable[[], str]] = [partial(memory, rig_for(new_rig, load[0]), *load) for load in loads]
    settings = [("second", "1m"), ("minute", "1m"), ("minute", "10m"), ("memory", "1m")]
    runs += [partial(flash, rig_for(new_rig, "small"), sync, period) for sync, period in settings]
    with ThreadPoolExecutor(len(runs)) as pool:
        for line in pool.map(lambda run: run(), runs):
            print(line)
