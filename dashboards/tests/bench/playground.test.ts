/** How the playground responds to a million values. It prints figures, and holds nothing to them. */

import { expect, test } from "vitest";

import { sample } from "../../src/playground/sample";
import { drag, load, saved, simulate, slide, withPlayground } from "../browser/playground/support";

const playground = withPlayground();

test("a million values", async () => {
  const [page, data] = [await playground("desktop"), sample(125_000)];
  const figures: Record<
    string,
    { "until drawn (ms)": number; "longest task on the page (ms)": number | string }
  > = {};
  const measure = async (name: string, action: () => Promise<void>) => {
    const tasks = await page.evaluateHandle(() => {
      const lengths: number[] = [];
      const observer = new PerformanceObserver((list) =>
        lengths.push(...list.getEntries().map((task) => task.duration)),
      );
      observer.observe({ type: "longtask" });
      return lengths;
    });
    const start = performance.now();
    await action();
    const [waited, longest] = [performance.now() - start, Math.max(0, ...(await tasks.jsonValue()))];
    figures[name] = {
      "until drawn (ms)": Math.round(waited),
      "longest task on the page (ms)": longest || "under 50",
    };
  };

  await measure("sample: tolerance", () => slide(page, "Tolerance", 20));
  await measure("open", () => load(page, { "million.csv": data }));
  await page.getByText("1,000,000 readings").waitFor();
  await measure("tolerance", () => slide(page, "Tolerance", 20));
  await measure("period", () => slide(page, "Period", 6));
  await measure("a window of most of it", () => drag(page.locator(".overview"), 0.05, 0.95));
  console.table(figures);

  // A day's readings fill a slice, so the relay asks for cuts of its own.
  await slide(page, "Period", 14);
  const { frames } = await simulate(data, await saved(page, "Export TOML"));
  expect((await saved(page, "frames")).equals(frames)).toBe(true);
});
