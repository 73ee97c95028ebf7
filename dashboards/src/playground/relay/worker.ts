/** Runs the relay off the page's thread, on one file. Requests are answered in order. */

import type { Range } from "../../shared/chart/model";
import type { Aggregates, Changes, Description, Face, Playground, Report } from "./face";

export type Calls = ReturnType<typeof calls>;

export interface Request {
  name: keyof Calls;
  values: unknown[];
}

/** After a `fatal` error, the module's memory is in no state to go on from. */
export type Reply = { value: unknown } | { error: string; fatal: boolean };

/** Keeps a number's digits, where the browser gives them. */
function asText(_key: string, value: unknown, context?: { source?: string }): unknown {
  return typeof value === "number" ? (context?.source ?? String(value)) : value;
}

function calls(face: Face, playground: Playground) {
  const adjust = (policy: string, changes: Changes) => face.adjust(policy, JSON.stringify(changes));
  return {
    adjust,
    policyText: face.policyText,
    suggest: (stream: string) => playground.suggest(stream),
    run(base: string, changes: Changes) {
      const policy = adjust(base, changes);
      return { policy, report: JSON.parse(playground.run(policy)) as Report };
    },
    frames: () => playground.frames(),
    items: (series: number, range: Range, columns: number) => playground.items(series, ...range, columns),
    readings: (series: number, range: Range, columns: number) =>
      playground.readings(series, ...range, columns),
    aggregates: (series: number, range: Range) =>
      JSON.parse(playground.aggregates(series, ...range)) as Aggregates,
    describe: (policy: string, topic: string, payload: Uint8Array) =>
      JSON.parse(face.describe(policy, topic, payload, Date.now()), asText) as Description,
  };
}

async function open(file: Blob): Promise<Calls> {
  // A glob, so that the other pages can be built and linted without Rust.
  const [face] = Object.values(import.meta.glob<Face>("/generated/relay.js", { eager: true }));
  if (!face) throw new Error("this build has no relay module; build it with make");
  const [bytes] = await Promise.all([file.arrayBuffer(), face.default()]);
  return calls(face, new face.Playground(new Uint8Array(bytes)));
}

async function answer(opened: Promise<Calls>, { name, values }: Request): Promise<Reply> {
  try {
    return { value: ((await opened)[name] as (...values: unknown[]) => unknown)(...values) };
  } catch (error) {
    return { error: String(error), fatal: typeof error !== "string" };
  }
}

onmessage = ({ data: file }: MessageEvent<Blob>) => {
  const opened = open(file);
  onmessage = async ({ data }: MessageEvent<Request>) => postMessage(await answer(opened, data));
};
