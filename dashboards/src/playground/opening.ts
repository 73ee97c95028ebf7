/** Opens a data file in the playground, and works out the first policy to show for it. */

import { bytes } from "../shared/format";
import { Relay } from "./relay/client";
import type { Changes } from "./relay/module";
import { FIRST_TOLERANCE, tolerancesAt } from "./scales";

/** A file takes many times its size in memory, of which WebAssembly has 4 GB at most. */
const MAX_FILE_BYTES = 50e6;
export const MAX_POLICY_BYTES = 1e6;

export interface Source {
  file: File;
  relay: Relay;
  isSample: boolean;
}

/** A policy as it was typed or suggested, and the changes that the sliders have made since. */
export interface PolicyRequest {
  policy: string;
  changes: Changes;
}

export function isPolicy(file: File): boolean {
  return /\.toml(\.txt)?$/i.test(file.name);
}

export function sourceOf(file: File, isSample = false): Source {
  if (file.size > MAX_FILE_BYTES) {
    const limit = `the playground takes up to ${bytes(MAX_FILE_BYTES)}`;
    throw new Error(
      `${file.name} is ${bytes(file.size)}, and ${limit}. Open a part of it, or use weir simulate.`,
    );
  }
  return { file, relay: new Relay(file), isSample };
}

/** Returns the stream's name for a file, as `weir simulate` derives it. */
export function streamName(fileName: string): string {
  const letters = fileName
    .replace(/(?<=.)\.[^.]*$/, "")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "_");
  const fitting = new TextEncoder().encodeInto(letters, new Uint8Array(64));
  return letters.slice(0, fitting.read) || "readings";
}

/** Returns suggested policies. If that fails, it returns a minimal one, whose run then reports what is wrong. */
export async function suggestions({ file, relay }: Source): Promise<string[]> {
  const name = streamName(file.name);
  return relay.call("suggest", name).catch(() => [`name = "${name}"\ntopic = "sdm/${name}"\n`]);
}

/** Returns the first request for a policy. A lossless one would show no bands, so it gets tolerances that suit the data. */
export async function firstRequest(relay: Relay, policy: string): Promise<PolicyRequest> {
  // Only the spreads are wanted, and totals are the quickest to make.
  const measures = await relay.call("run", policy, { detail: "totals" }).then(
    ({ report }) => report.measures,
    () => [],
  );
  const lossless = measures.length > 0 && measures.every(({ tolerance }) => tolerance === "0");
  return { policy, changes: lossless ? { tolerance: tolerancesAt(FIRST_TOLERANCE, measures) } : {} };
}
