"""Benchmarks the latency of urgent data: an alarm under a long period, and a critical stream in overload."""

import subprocess
import time
from collections.abc import Callable
from statistics import median

from rig import LOAD, POLICY, Process, Rig, cpu_seconds, fetch, megabytes, until

VITAL = "name = 'vital'\ntopic = 'vital'\npriority = 'critical'\n"
# The journal holds the whole flood, so that nothing is thinned.
LIMITS = "[limits]\ncpu = '20%'\nmemory = '96MB'\nlag = '5s'\n[journal]\nmax_size = '2GB'\n"


def sender(rig: Rig) -> Callable[[int], None]:
    """Returns a function that publishes a value on the topic `vital`."""
    command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(rig.local), "-q", "1", "-t", "vital", "-l"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
    rig.processes.append(process)

    def send(value: int) -> None:
        assert process.stdin
        process.stdin.write(f'{{"v": {value}}}\n'.encode())

    time.sleep(0.5)
    return send


def alarms(new_rig: Callable[[], Rig]) -> None:
    rig = new_rig()
    rig.central()
    rule = "[[stream.alarm]]\nname = 'high'\nmeasure = 'v'\nabove = 100\nhold = '1ms'\n"
    rig.gateway(streams=f"[[stream]]\n{VITAL}period = '15m'\n{rule}")
    command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(rig.broker), "-t", "results/high", "-W", "120"]
    listener = subprocess.Popen(command, stdout=subprocess.PIPE)
    rig.processes.append(listener)
    send, waits = sender(rig), []
    for turn in range(100):
        began = time.perf_counter()
        send([200, 0][turn % 2])
        if not (listener.stdout and listener.stdout.readline()):
            raise RuntimeError("an alarm did not come")
        waits.append(time.perf_counter() - began)
        time.sleep(turn % 17 / 100)
    print(
        f"100 crossings reach results/ in {median(waits) * 1e3:.0f} ms, and {max(waits) * 1e3:.0f} ms at most"
    )


def limited(rig: Rig) -> Process:
    rig.central()
    low = POLICY.replace('"1m"', '"10s"')
    return rig.gateway(
        streams=f"{LIMITS}[[stream]]\n{low}priority = 'low'\n[[stream]]\n{VITAL}period = '2s'\n"
    )


def count(rig: Rig, table: str) -> int:
    sql = f"SELECT count(*) FROM {table}"
    return int(rig.query(sql)[0][0]["low"]) if rig.answers(sql) else 0


def capacity(new_rig: Callable[[], Rig]) -> int:
    """Returns the highest rate, in steps of a quarter, at which the low stream keeps within 1 s for 12 s."""
    rig, rate = new_rig(), 3_050
    limited(rig)
    while True:
        rig.run(LOAD, "publish", str(rig.local), str(12 * int(rate * 1.25)), str(rate * 1.25))
        if rig.metric('lag_seconds{stream="load"') > 1:
            rig.close()
            return rate
        rate = int(rate * 1.25)


def overload(new_rig: Callable[[], Rig]) -> None:
    rate, rig = 3 * capacity(new_rig), new_rig()
    gateway, send, messages = limited(rig), sender(rig), 60 * rate
    cpu, began = cpu_seconds(gateway), time.perf_counter()
    flood = subprocess.Popen([LOAD, "publish", str(rig.local), str(messages), str(rate)])
    rig.processes.append(flood)
    sent, latest, lag = list[float](), 0.0, 0.0
    while flood.poll() is None:
        sent.append(time.perf_counter())
        send(len(sent))
        time.sleep(0.25)
        waiting = sent[count(rig, "vital") :]
        latest = max(latest, time.perf_counter() - waiting[0] if waiting else 0)
        lag = max(lag, rig.metric('lag_seconds{stream="load"'))
    seconds = time.perf_counter() - began
    share = (cpu_seconds(gateway) - cpu) / seconds
    print(f"it takes {rate // 3:,} a second, and was sent {messages / seconds:,.0f} for {seconds:.0f} s")
    print(f"  CPU {share:.0%}; the low stream fell {lag:.0f} s behind")
    print(f"  each critical reading could be queried within {latest:.1f} s, under a period of 2 s")
    says_so = "lags in its journal" in fetch(rig.http, "/api/v1/status")
    until(lambda: (count(rig, "load"), count(rig, "vital")) == (messages, len(sent)), pause=1)
    print(f"  both counts are exact {time.perf_counter() - began - seconds:.0f} s afterwards")
    print(f"  memory peaked at {megabytes(gateway, 'VmHWM'):.0f} MB")
    if not says_so:
        raise RuntimeError("central was not told that the stream lags")
