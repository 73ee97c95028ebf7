"""Benchmarks the gateway's speed and idle cost against Mosquitto and Node-RED."""

import shutil
import time
from collections.abc import Callable

from rig import HERE, LOAD, PULLEY_GATEWAY, SMALL_GATEWAY, Process, Rig, cpu_seconds, until

# A system under test: the processes whose CPU counts, a wait for the last message, and a final check.
Contender = tuple[list[Process], Callable[[], object], Callable[[], object]]
MONTH = 30 * 86_400


def weir(rig: Rig, messages: int) -> Contender:
    rig.central()
    gateway = rig.gateway()

    def nothing_is_lost() -> None:
        gateway.terminate()
        gateway.wait()
        rig.gateway()
        until(lambda: rig.query("SELECT count(*) FROM load")[0][0]["low"] == messages)

    return [gateway], lambda: until(lambda: rig.metric("lag_messages") == 0), nothing_is_lost


def small(rig: Rig, messages: int) -> Contender:
    rig.gateway_program = SMALL_GATEWAY
    return weir(rig, messages)


def pulley(rig: Rig, messages: int) -> Contender:
    """The small build with its relay interpreted, as on a 32-bit machine."""
    rig.gateway_program = PULLEY_GATEWAY
    return weir(rig, messages)


def mosquitto(rig: Rig, messages: int) -> Contender:
    broker = rig.mosquitto()
    subscriber = rig.start("subscribed", LOAD, "subscribe", str(rig.local), "sdm/load/+", str(messages))
    return [broker], lambda: subscriber.wait(300), lambda: None


def node_red(rig: Rig, messages: int) -> Contender:
    """Starts a Node-RED flow that sends one message on for each thousand that it has merged."""
    broker = rig.mosquitto()
    shutil.copy(HERE / "node-red/flows.json", rig.folder)
    flow = rig.node_red()
    subscriber = rig.start("subscribed", LOAD, "subscribe", str(rig.local), "merged", str(messages // 1000))
    return [broker, flow], lambda: subscriber.wait(300), lambda: None


def race(
    new_rig: Callable[[], Rig], contender: Callable[[Rig, int], Contender], messages: int, *rate: str
) -> tuple[float, float]:
    """Sends messages through a contender, and returns messages a second and microseconds of CPU for each."""
    rig = new_rig()
    processes, finish, check = contender(rig, messages)
    cpu, began = sum(map(cpu_seconds, processes)), time.perf_counter()
    rig.run(LOAD, "publish", str(rig.local), str(messages), *rate)
    finish()
    seconds = time.perf_counter() - began
    if rate and contender is weir:  # the last cut is part of the cost, and frequent scrapes are not
        until(lambda: rig.metric('ledger_total{stream="load",cause="counted"') == messages, pause=2)
    cpu = sum(map(cpu_seconds, processes)) - cpu
    check()
    rig.close()
    return messages / seconds, cpu * 1e6 / messages


def throughput(new_rig: Callable[[], Rig]) -> None:
    own = 0.0
    rivals = [(mosquitto, 300_000), (node_red, 100_000)]
    for contender, messages in [(weir, 1_200_000), *rivals, (small, 600_000), (pulley, 60_000)]:
        speed, cpu = sorted(race(new_rig, contender, messages) for _ in range(3))[1]
        own = own or speed
        print(f"{contender.__name__:10} {speed:9,.0f} a second ({own / speed:.1f}x), {cpu:.1f} us CPU each")


def single_writes(new_rig: Callable[[], Rig]) -> None:
    for contender in (weir, mosquitto, node_red):
        _, cpu = race(new_rig, contender, 40_000, "2000")
        print(f"{contender.__name__:10} {cpu:.0f} us of CPU a message, at 2,000 a second in a write each")


def module(new_rig: Callable[[], Rig]) -> None:
    print(new_rig().run(LOAD, "module"), end="")


def idle(new_rig: Callable[[], Rig]) -> None:
    """Measures an idle link over TLS with client certificates. Pings are sped up, then scaled to a month."""
    rig, pings = new_rig(), 6
    central = rig.central("certificates = true")
    rig.gateway(f"{rig.secure_uplink()}\nkeep_alive = '5s'")
    time.sleep(2.5)
    connecting = rig.metric("uplink_bytes_total")
    time.sleep(5 * pings)
    ping = (rig.metric("uplink_bytes_total") - connecting) / pings
    central.kill()
    months = ", ".join(f"{ping * MONTH / (minutes * 60) / 1e6:.2f} MB at {minutes}m" for minutes in (2, 15))
    print(f"connecting {connecting:.0f} bytes, each keep-alive {ping:.0f}; a month: {months}")
