/** The payload tester's example messages, and conversions between a payload's bytes and its text or hex. */

export interface Draft {
  topic: string;
  payload: string;
  spelling: "text" | "hex";
}

const text = (topic: string, payload: string): Draft => ({ topic, payload, spelling: "text" });

/** An example for each value of a policy's `format`. */
export const FORMATS = {
  json: {
    name: "JSON",
    example: text("plant/pump", '{"time": "2026-03-10T09:00:00Z", "motor": {"rpm": 1480}, "mode": "auto"}'),
  },
  senml: {
    name: "SenML",
    example: text(
      "plant/pump",
      '[{"bn": "pump:", "bt": 1773133200, "n": "flow", "v": 118.5}, {"n": "open", "vb": true}]',
    ),
  },
  influx: {
    name: "Influx line protocol",
    example: text("plant/pump", "pump,site=north flow=118.5,rpm=1480i 1773133200000000000"),
  },
  opcua: {
    name: "OPC UA JSON",
    example: text(
      "plant/pump",
      '{"DataSetWriterId": 1, "Timestamp": "2026-03-10T09:00:00Z", "Payload": {"flow": {"Value": 118.5}}}',
    ),
  },
  cbor: {
    name: "CBOR",
    example: { topic: "plant/pump", payload: "a1 64 666c6f77 f9 5768", spelling: "hex" },
  },
  sparkplug: {
    name: "Sparkplug B",
    example: {
      topic: "spBv1.0/plant/NBIRTH/pump",
      payload: "0880f5e5b7cd3312110a04666c6f77200a690000000000a05d401800",
      spelling: "hex",
    },
  },
} satisfies Record<string, { name: string; example: Draft }>;

export function draftOf(topic: string, payload: number[]): Draft {
  try {
    return text(topic, new TextDecoder("utf-8", { fatal: true }).decode(new Uint8Array(payload)));
  } catch {
    return {
      topic,
      payload: payload.map((byte) => byte.toString(16).padStart(2, "0")).join(""),
      spelling: "hex",
    };
  }
}

export function bytesOf({ payload, spelling }: Draft): Uint8Array {
  if (spelling === "text") return new TextEncoder().encode(payload);
  const digits = payload.replace(/\b0x|\\x|[\s,:-]/gi, "");
  if (!/^([0-9a-f]{2})*$/i.test(digits)) throw new Error("hex is pairs of the digits 0 to 9 and a to f");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}
