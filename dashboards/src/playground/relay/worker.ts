/** The web worker that runs the relay on one file, off the page's thread. Requests are answered in order. */

import type { Range } from "../../shared/chart/model";
import type { Aggregates, Changes, Description, RelayModule, Playground, Report } from "./module";

export type Calls = ReturnType<typeof calls>;

export interface Request {
  name: keyof Calls;
  values: unknown[];
}

/** After a `fatal` error the module's memory may be corrupt, so the worker must not be used again. */
export type Reply = { value: unknown } | { error: string; fatal: boolean };

/** A JSON reviver that keeps a number as its source text, if the browser provides that. */
function asText(_key: string, value: unknown, context?: { source?: string }): unknown {
  return typeof value === "number" ? (context?.source ?? String(value)) : value;
}

function calls(relayModule: RelayModule, playground: Playground) {
  const adjust = (policy: string, changes: Changes) => relayModule.adjust(policy, JSON.stringify(changes));
  return {
    adjust,
    policyText: relayModule.policyText,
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
      JSON.parse(relayModule.describe(policy, topic, payload, Date.now()), asText) as Description,
  };
}

async function open(file: Blob): Promise<Calls> {
  // A glob, so that the other pages can be built and linted without Rust.
  const [relayModule] = Object.values(import.meta.glob<RelayModule>("/generated/relay.js", { eager: true }));
  if (!relayModule) throw new Error("this build has no relay module; build it with make");
  const [bytes] = await Promise.all([file.arrayBuffer(), relayModule.default()]);
  return calls(relayModule, new relayModule.Playground(new Uint8Array(bytes)));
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
