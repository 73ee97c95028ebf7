/** From a file to the first policy that is shown for it. */

import { bytes } from "../shared/format";
import { Relay } from "./relay/client";
import type { Changes } from "./relay/face";
import { FIRST_TOLERANCE, tolerancesAt } from "./scales";

/** A file takes many times its size in memory, of which WebAssembly has 4 GB at most. */
const LARGEST_FILE = 50e6;
export const LARGEST_POLICY = 1e6;

export interface Source {
  file: File;
  relay: Relay;
  isSample: boolean;
}

/** A policy as it was typed or suggested, and what the sliders have done to it since. */
export interface Wish {
  policy: string;
  changes: Changes;
}

export function isPolicy(file: File): boolean {
  return /\.toml(\.txt)?$/i.test(file.name);
}

export function sourceOf(file: File, isSample = false): Source {
  if (file.size > LARGEST_FILE) {
    const limit = `the playground takes up to ${bytes(LARGEST_FILE)}`;
    throw new Error(
      `${file.name} is ${bytes(file.size)}, and ${limit}. Open a part of it, or use weir simulate.`,
    );
  }
  return { file, relay: new Relay(file), isSample };
}

/** As `weir simulate` names a stream after its file. */
export function streamName(fileName: string): string {
  const letters = fileName
    .replace(/(?<=.)\.[^.]*$/, "")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "_");
  const fitting = new TextEncoder().encodeInto(letters, new Uint8Array(64));
  return letters.slice(0, fitting.read) || "readings";
}

/** Where nothing can be worked out, a policy to start from. Running it says what is wrong. */
export async function suggestions({ file, relay }: Source): Promise<string[]> {
  const name = streamName(file.name);
  return relay.call("suggest", name).catch(() => [`name = "${name}"\ntopic = "sdm/${name}"\n`]);
}

/** A lossless suggestion would show no bands, so it is given tolerances that suit the readings. */
export async function firstWish(relay: Relay, policy: string): Promise<Wish> {
  // Only the spreads are wanted, and totals are the quickest to make.
  const measures = await relay.call("run", policy, { detail: "totals" }).then(
    ({ report }) => report.measures,
    () => [],
  );
  const lossless = measures.length > 0 && measures.every(({ tolerance }) => tolerance === "0");
  return { policy, changes: lossless ? { tolerance: tolerancesAt(FIRST_TOLERANCE, measures) } : {} };
}
