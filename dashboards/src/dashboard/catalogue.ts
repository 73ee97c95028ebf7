/** Loads the catalogue: the streams and static tables that SQL can read, with their columns. */

import { json } from "../shared/api";
import type { Catalogue, Fleet, StreamTable } from "../shared/apiTypes";
import { storedBytesOf, total } from "../shared/status";
import { type Loading, useLoad } from "./hooks";

/** Loads the catalogue again whenever frames arrive, as they may bring new columns. */
export function useCatalogue(fleet: Fleet): Loading<Catalogue> {
  return useLoad(
    "catalogue",
    (signal) => json<Catalogue>("catalogue", { signal }),
    storedBytesOf(fleet.gateways),
  );
}

/** Returns the stream to open on: the first that has readings, or failing that the first with a measure. */
export function firstStream(streams: readonly StreamTable[], { gateways }: Fleet): StreamTable | undefined {
  // A stream's measures are no sign of readings, as its policy may name them.
  const hasReadings = (table: StreamTable) =>
    total(gateways, ({ name, ledger }) => (name === table.name ? ledger.counted : 0)) > 0;
  return streams.find(hasReadings) ?? streams.find(({ measures }) => measures.length > 0);
}
