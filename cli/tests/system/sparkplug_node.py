"""A Sparkplug B edge node with one device, over MQTT 3.1.1 and then 5: a birth and ten updates."""

import sys
import threading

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


def run(name, protocol):
    port, topic = (
        int(sys.argv[1]),
        psp.Topic(group_id="works", message_type="+", edge_node_id=name, device_id="pump"),
    )
    subscribed, seen = threading.Event(), threading.Semaphore(0)
    watcher = psp.Client()
    watcher._client.on_subscribe = lambda *_: subscribed.set()
    watcher.subscribe(topic, psp.QoS.AT_MOST_ONCE, lambda *_: seen.release())
    watcher.connect("127.0.0.1", port=port)
    assert subscribed.wait(60)

    node = psp.EdgeNode("works", name, node_metrics(0), client=psp.Client(protocol=protocol))
    node.register(psp.Device("pump", device_metrics(0)))
    node.connect("127.0.0.1", port=port)
    assert seen.acquire(timeout=60)
    for step in range(1, 11):
        node.update(node_metrics(step))
        node.update_device("pump", device_metrics(step))
        assert seen.acquire(timeout=60)
    node.disconnect()
    watcher.disconnect()


run("v311", psp.MQTTProtocol.MQTT_V311)
run("v5", psp.MQTTProtocol.MQTT_V5)
