/** Sends one order, such as a new policy or module, to several gateways. */

import { messageOf } from "../../shared/api";

/** Calls `order` for each gateway in turn. If any call fails, throws one error that names those gateways. */
export async function orderEach(
  gateways: readonly string[],
  order: (gateway: string) => Promise<unknown>,
): Promise<void> {
  const failures = new Map<string, string[]>();
  let failed = 0;
  for (const gateway of gateways) {
    await order(gateway).catch((error: unknown) => {
      failed++;
      failures.set(messageOf(error), [...(failures.get(messageOf(error)) ?? []), gateway]);
    });
  }
  if (failed === 0) return;
  const lines = [...failures].map(([cause, names]) => `${names.join(", ")}: ${cause}`);
  throw new Error(
    [...lines, ...(failed < gateways.length ? ["The other gateways have their order."] : [])].join("\n"),
  );
}
