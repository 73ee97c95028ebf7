/** Compares the billed bytes of Weir's frames with what the devices' own messages would have cost on the link. */

import type { StreamStatus } from "../../shared/apiTypes";
import { figure } from "../../shared/format";

export interface Saving {
  raw: number;
  billed: number;
}

/** Sums the streams for which both sizes are known. A gateway that has just started has not reported its messages' size. */
export function savingOf(
  streams: readonly Pick<StreamStatus, "raw_billed_bytes" | "billed_bytes">[],
): Saving | undefined {
  const known = streams.filter(
    ({ raw_billed_bytes, billed_bytes }) => raw_billed_bytes > 0 && billed_bytes > 0,
  );
  if (known.length === 0) return undefined;
  return {
    raw: known.reduce((sum, stream) => sum + stream.raw_billed_bytes, 0),
    billed: known.reduce((sum, stream) => sum + stream.billed_bytes, 0),
  };
}

export function savingText(saving: Saving | undefined): string {
  if (!saving) return "–";
  const { raw, billed } = saving;
  if (raw > billed) return `${figure(raw / billed, 3)}×`;
  return raw === billed ? "none" : `none, ${figure(billed / raw, 3)}× the bytes`;
}
