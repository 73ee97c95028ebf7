"""Publishes flows of 0.25 to 99.25 at each QoS, over MQTT 3.1.1 and 5."""

import json
import sys

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

for device, protocol in [("v311", mqtt.MQTTv311), ("v5", mqtt.MQTTv5)]:
    properties = None
    if protocol == mqtt.MQTTv5:
        properties = Properties(PacketTypes.PUBLISH)
        properties.ContentType = "application/json"
    client = mqtt.Client(protocol=protocol)
    client.connect("127.0.0.1", int(sys.argv[1]))
    client.loop_start()
    for qos in range(3):
        payloads = [json.dumps({"flow": number + 0.25}) for number in range(100)]
        sent = [client.publish(f"sdm/pump/{device}", text, qos, properties=properties) for text in payloads]
        for message in sent:
            message.wait_for_publish(60)
    client.disconnect()
    client.loop_stop()
