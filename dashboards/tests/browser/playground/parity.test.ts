/** The browser against `weir simulate` and `weir query`, and its intervals against the file itself. */

import type { Page } from "playwright-core";
import { expect, test } from "vitest";

import { sample } from "../../../src/playground/sample";
import { bytes, count, figure } from "../../../src/shared/format";
import { cells, drag, load, saved, settled, simulate, slide, withPlayground } from "./support";

const playground = withPlayground();
const START = Date.UTC(2026, 2, 10);
const at = (seconds: number) => new Date(START + seconds * 1000).toISOString();

/** Out of order, with a long silence, empty cells, 17 digits, a 64-bit counter, a flag and a state. */
function awkwardCsv(): string {
  const rows = Array.from({ length: 900 }, (_, index) => {
    const step = (index * 7) % 900;
    const level = step % 11 === 0 ? "" : String(step < 500 ? 5 : 5 + Math.sin(step / 9));
    const energy = 9007199254740993n + BigInt(step * 3);
    const mode = step < 700 ? "auto" : "it's manual";
    return [at(step * 2.5 + (step > 600 ? 90_000 : 0)), `t${step % 2}`, level, energy, step > 800, mode].join(
      ",",
    );
  });
  return ["time,device,level,energy,open,mode", ...rows].join("\n");
}

/** With delays within and beyond the grace, a clock that steps back, and messages that are not counted. */
function awkwardCapture(): string {
  const lines = Array.from({ length: 500 }, (_, index) => {
    const reading = JSON.stringify({
      time: at(index - (index % 17 === 0 ? 150 : 3)),
      level: (index % 40) / 8,
    });
    const payload = index === 100 ? "x".repeat(300_000) : index % 61 === 60 ? "{damaged" : reading;
    const topic = index % 50 === 49 ? "elsewhere" : `sdm/tank/t${index % 3}`;
    return JSON.stringify({ topic, payload, arrival: at(index === 300 ? 200 : index), retain: index === 7 });
  });
  return lines.join("\n");
}

const TANK = 'name = "tank"\ntopic = "sdm/tank/{device}"\n';
const CSV_KEYS = `${TANK}states = ["mode"]\ncounters.energy = {}\ntolerance = { level = "2% or 0.05", energy = 100 }\n`;
const CASES = {
  "an awkward CSV file": [awkwardCsv(), CSV_KEYS],
  "exact items in plain frames": [awkwardCsv(), `${CSV_KEYS}detail = "exact"\nencoding = "plain"\n`],
  "totals with no grace": [awkwardCsv(), `${CSV_KEYS}detail = "totals"\ngrace = "0s"\nperiod = "10s"\n`],
  "a heartbeat": [awkwardCsv(), `${TANK}heartbeat = "10m"\ninclude = ["level"]\ntolerance.level = 0.1\n`],
  "an awkward capture": [awkwardCapture(), `${TANK}tolerance.level = 0.3\n`],
  "a capture under a heartbeat": [awkwardCapture(), `${TANK}heartbeat = "3m"\ntolerance.level = 9\n`],
} as const;

async function expectSameAsSimulate(page: Page, data: string | Buffer) {
  const { frames, report } = await simulate(data, await saved(page, "Export TOML"));
  expect(frames.length).toBeGreaterThan(100);
  expect((await saved(page, "frames")).toString("hex")).toBe(frames.toString("hex"));

  const figures = await page.locator(".stats").textContent();
  expect(figures).toContain(`${bytes(report.bytes.raw_mqtt)} becomes ${bytes(report.bytes.weir)}`);
  const monthly = await page.locator(".stat", { hasText: "Data a month" }).textContent();
  for (const way of ["raw_mqtt", "weir_billed"] as const) {
    expect(monthly, way).toContain(bytes(report.megabytes_a_month[way] * 1e6));
  }
  expect(monthly).toContain(`${bytes(report.links.udp.total * 1e6)} over UDP`);
  const shown = (await cells(page, "Measures")).map(([name = "", , ...rest]) => [
    name.split(" ")[0],
    ...rest,
  ]);
  const simulated = Object.entries(report.measures).map(([name, measure]) => [
    name,
    figure(measure.worst_error, 3),
    count(measure.readings),
    count(measure.items),
  ]);
  expect(shown.toSorted()).toEqual(simulated);
}

test("the sample gives wasmtime's frames and figures, wherever the sliders are", async () => {
  const page = await playground("desktop");
  const data = await saved(page, "this data");
  await expectSameAsSimulate(page, data);
  await slide(page, "Tolerance", 25);
  await slide(page, "Period", 6);
  await slide(page, "Detail", 2);
  await expectSameAsSimulate(page, data);
});

test.each(Object.entries(CASES))("%s gives wasmtime's frames and figures", async (_, [data, policy]) => {
  const page = await playground("desktop");
  await load(page, { "tank.txt": data, "tank.toml": policy });
  await expectSameAsSimulate(page, data);
});

/** In the order of the page's table. */
function trueAggregates(values: number[]): number[] {
  const [size, sorted] = [values.length, values.toSorted((left, right) => left - right)];
  const sum = values.reduce((total, value) => total + value);
  const squares = values.reduce((total, value) => total + (value - sum / size) ** 2, 0);
  const median = ((sorted[(size - 1) >> 1] ?? NaN) + (sorted[size >> 1] ?? NaN)) / 2;
  return [
    size,
    sum / size,
    Math.min(...values),
    Math.max(...values),
    sum,
    median,
    Math.sqrt(squares / (size - 1)),
  ];
}

test.each([0, 1, 2])(
  "at detail %i, a dragged window's intervals are central's, and hold the truth",
  async (detail) => {
    const [page, data] = [await playground("desktop"), sample(1200)];
    await load(page, { "short.csv": data });
    await slide(page, "Tolerance", 26);
    await slide(page, "Detail", detail);
    await page.getByRole("combobox", { name: "Device" }).selectOption({ label: "south" });
    const { query } = await simulate(data, await saved(page, "Export TOML"));
    const rows = data.split("\n").map((line) => line.split(","));

    /** Gives the names of the answers that are not exact. */
    const check = async () => {
      const sql = (await page.locator(".sql pre").textContent()) ?? "";
      const [from = NaN, to = NaN] = [...sql.matchAll(/time [>=<]+ '(.*?)'/g)].map(([, time = ""]) =>
        Date.parse(time),
      );
      const within = rows.filter(
        ([time = "", device]) => device === "south" && from <= Date.parse(time) && Date.parse(time) < to,
      );
      const truths = trueAggregates(within.map((row) => Number(row[2])));
      const [table, central] = [await cells(page, "Answers"), (await query(sql)).rows[0] ?? []];
      expect(table).toHaveLength(truths.length);
      return table
        .filter(([name, , interval = "", , shownTruth = ""], index) => {
          const numbers = (text: string) =>
            (
              text
                .replaceAll(",", "")
                .replaceAll("∞", "9e999")
                .match(/-?[\d.e]+(?= to|$)/g) ?? []
            ).map(Number);
          const [truth = NaN, [low = NaN, high = low]] = [truths[index], numbers(interval)];
          // An exact answer is shown to seven digits, and a bound to a hundredth of the interval.
          const slack = Math.abs(truth) * (low === high ? 1e-6 : 1e-12);
          const rounding = slack + (high - low) / 100;
          expect(truth, name).toBeGreaterThanOrEqual(low - slack);
          expect(truth, name).toBeLessThanOrEqual(high + slack);
          expect(Math.abs((numbers(shownTruth)[0] ?? NaN) - truth), name).toBeLessThanOrEqual(rounding);
          expect(Math.abs((central[index]?.low ?? NaN) - low), name).toBeLessThanOrEqual(rounding);
          expect(Math.abs((central[index]?.high ?? NaN) - high), name).toBeLessThanOrEqual(rounding);
          return low < high;
        })
        .map(([name]) => name);
    };

    for (const [from, to] of [
      [0.013, 0.31],
      [0.93, 0.57],
      [0.21, 0.232],
    ] as const) {
      await drag(page.locator(".overview"), from, to);
      expect(await check()).toContain("avg");
    }
    await page.getByRole("button", { name: "Widen to whole periods" }).click();
    await settled(page);
    expect(["median", "stddev"]).toEqual(expect.arrayContaining(await check()));
  },
);
