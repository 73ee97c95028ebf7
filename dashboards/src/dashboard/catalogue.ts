/** What there is to ask about. */

import { json } from "../shared/api";
import { type Fleet, framesOf } from "../shared/status";
import { type Loading, useLoad } from "./hooks";

export interface Measure {
  name: string;
  text: boolean;
  unit: string | null;
}

export interface Stream {
  name: string;
  dimensions: string[];
  measures: Measure[];
}

export interface Catalogue {
  streams: Stream[];
  static_tables: { name: string; columns: string[] }[];
}

export interface Device {
  gateway: string;
  dimensions: Record<string, string>;
  measures: Measure[];
  /** From the policy that the gateway runs, if it has told it. */
  period_ms: number | null;
  heartbeat_ms: number | null;
  max_gap_ms: number | null;
}

export interface Devices {
  devices: Device[];
  /** How many match, including those beyond the first. */
  total: number;
}

export function useCatalogue(fleet: Fleet): Loading<Catalogue> {
  return useLoad("catalogue", (signal) => json<Catalogue>("catalogue", { signal }), framesOf(fleet.gateways));
}
