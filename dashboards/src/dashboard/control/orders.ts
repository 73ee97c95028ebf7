import { messageOf } from "../../shared/api";

/** Gives each gateway its order, and names those for which that failed. */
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
