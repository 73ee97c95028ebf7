"""A Sparkplug B edge node with one device, over MQTT 3.1.1 and then 5: a birth and ten updates."""

import sys
import threading
from dataclasses import replace

import paho.mqtt.client as mqtt
import pysparkplug as psp


def metric(name, datatype, value):
    return psp.Metric(timestamp=psp.get_current_timestamp(), name=name, datatype=datatype, value=value)


def node_metrics(step):
    return [
        metric("Outside/Temp", psp.DataType.INT16, -step),
        metric("litres", psp.DataType.UINT64, 7_000_000_000 + step),
    ]


def device_metrics(step):
    return [metric("pressure", psp.DataType.FLOAT, step / 4)]


def as_edge_node(name, port):
    subscribed, seen = threading.Event(), threading.Semaphore(0)
    watcher = mqtt.Client()
    watcher.on_subscribe = lambda *_: subscribed.set()
    watcher.on_message = lambda *_: seen.release()
    watcher.connect("127.0.0.1", port)
    watcher.subscribe(f"spBv1.0/works/+/{name}/pump")
    watcher.loop_start()
    assert subscribed.wait(60)

    node = psp.EdgeNode("works", name, node_metrics(0))
    node.register(psp.Device("pump", device_metrics(0)))
    node.connect("127.0.0.1", port=port)
    assert seen.acquire(timeout=60)
    for step in range(1, 11):
        node.update(node_metrics(step))
        node.update_device("pump", device_metrics(step))
        assert seen.acquire(timeout=60)
    node.disconnect()


def by_alias_over_mqtt_5(name, port):
    """pysparkplug's own client cannot open an MQTT 5 connection, so paho carries its payloads."""
    client = mqtt.Client(protocol=mqtt.MQTTv5)
    client.connect("127.0.0.1", port)
    client.loop_start()
    for step in range(11):
        kinds = (psp.NData, psp.DData) if step else (psp.NBirth, psp.DBirth)
        parts = zip(kinds, (name, f"{name}/pump"), (node_metrics, device_metrics), strict=True)
        for index, (kind, place, metrics) in enumerate(parts):
            numbered = enumerate(metrics(step), 10 * index + 1)
            aliased = tuple(replace(m, alias=alias, name=None if step else m.name) for alias, m in numbered)
            payload = kind(timestamp=psp.get_current_timestamp(), seq=2 * step + index, metrics=aliased)
            topic = f"spBv1.0/works/{kind.__name__.upper()}/{place}"
            client.publish(topic, payload.encode(include_dtypes=step == 0), 1).wait_for_publish(60)
    client.disconnect()


as_edge_node("v311", int(sys.argv[1]))
by_alias_over_mqtt_5("v5", int(sys.argv[1]))
