import type { Locator } from "playwright-core";

/** Drags between two fractions of the chart's width. */
export async function drag(chart: Locator, from: number, to: number) {
  await chart.scrollIntoViewIfNeeded();
  const box = await chart.boundingBox();
  if (!box) throw new Error("the chart is not shown");
  const { mouse } = chart.page();
  await mouse.move(box.x + box.width * from, box.y + 50);
  await mouse.down();
  await mouse.move(box.x + box.width * to, box.y + 50, { steps: 4 });
  await mouse.up();
}

/** The pixels between two fractions of the width that are neither grey nor empty, which only a series is. */
export function colouredPixels(chart: Locator, from = 0, to = 1): Promise<number> {
  const count = (canvas: HTMLCanvasElement, part: { from: number; to: number }) => {
    const [left, width] = [canvas.width * part.from, canvas.width * (part.to - part.from)];
    const data = canvas.getContext("2d")?.getImageData(left, 0, width, canvas.height).data ?? [];
    let found = 0;
    for (let at = 0; at < data.length; at += 4) {
      if ((data[at + 3] ?? 0) > 100 && Math.abs((data[at] ?? 0) - (data[at + 1] ?? 0)) > 60) found++;
    }
    return found;
  };
  return chart.locator("canvas").evaluate(count, { from, to });
}
