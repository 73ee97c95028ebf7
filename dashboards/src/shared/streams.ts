/** Asks central about one stream, for a decision that must not rest on an earlier status. */

import { json } from "./api";
import type { Fleet, StreamStatus } from "./apiTypes";

export async function loadStream(gateway: string, stream: string): Promise<StreamStatus | undefined> {
  const { gateways } = await json<Fleet>("status");
  return gateways.find(({ id }) => id === gateway)?.streams.find(({ name }) => name === stream);
}
