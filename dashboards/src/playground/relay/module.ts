/**
 * The types of the WebAssembly module that relay-wasm/browser builds, and of the JSON that it returns.
 * Times are milliseconds since 1970, and errors are thrown as text.
 */

export interface RelayModule {
  default: () => Promise<unknown>;
  Playground: new (file: Uint8Array) => Playground;
  adjust: (policy: string, changes: string) => string;
  policyText: (file: Uint8Array) => string;
  describe: (policy: string, topic: string, payload: Uint8Array, arrival: number) => string;
}

export interface Playground {
  suggest(stream: string): string[];
  run(policy: string): string;
  frames(): Uint8Array<ArrayBuffer>;
  items(series: number, from: number, to: number, columns: number): Float64Array;
  readings(series: number, from: number, to: number, columns: number): Float64Array;
  aggregates(series: number, from: number, to: number): string;
}

export type Detail = "totals" | "bounded" | "exact" | "raw";

/** What the sliders change in a policy, spelt as in TOML. */
export interface Changes {
  period?: string;
  detail?: Detail;
  tolerance?: Record<string, string>;
}

export interface Report {
  stream: string;
  period: number;
  detail: Detail;
  frames: number;
  /** The file's size as MQTT packets. */
  bytes: ByteComparison;
  /** What a carrier would bill for 30 days like the time that the file covers. */
  monthly: ByteComparison;
  /** Weir's month over its datagram link. `monthly` is over MQTT. */
  monthlyOverUdp: number;
  covered: number;
  messages: number;
  ledger: Record<string, number>;
  measures: Measure[];
  devices: [name: string, value: string][][];
  /** The series that can be drawn. */
  series: Series[];
  notes: string[];
  example: { topic: string; payload: number[] };
}

/** A size in bytes if each message is sent as it is, and with Weir. */
export interface ByteComparison {
  raw: number;
  weir: number;
}

export interface Measure {
  name: string;
  unit: string | null;
  numeric: boolean;
  tolerance: string;
  worstError: number;
  spread: number;
  readings: number;
  items: number;
}

export interface Series {
  id: number;
  device: number;
  measure: string;
  from: number;
  to: number;
  readings: number;
}

/** A number with all its digits. */
export type Digits = `${number}`;

export interface Aggregate {
  name: string;
  /** An unbounded end is null. */
  answer: { value: Digits; low: Digits | null; high: Digits | null } | null;
  truth: Digits | null;
}

export interface Aggregates {
  sql: string;
  rows: Aggregate[];
}

export interface Reading {
  time: string;
  dimensions: Record<string, string>;
  values: Record<string, string>;
  states: Record<string, string>;
}

/** What became of a value or a row that was not taken as it came. */
export interface Note {
  field?: string;
  effect: string;
  /** What the payload had. */
  detail?: string;
  reason: string;
}

/** Each key is left out if it has nothing to say. A message may be decoded, and yet rejected. */
export interface Description {
  readings?: Reading[];
  rejected?: string;
  notes?: Note[];
  warnings?: string[];
}
