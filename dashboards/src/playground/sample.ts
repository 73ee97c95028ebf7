/** Generates the playground's sample CSV file: three hours at a simulated pumping station. Nothing here is measured. */

const START = Date.UTC(2026, 2, 10, 6);
const SECONDS = 3 * 3600;

/** Returns a source of noise. It is a seeded Lehmer generator, so that the sample is always the same. */
function noiseFrom(seed: number): (size: number) => number {
  const uniform = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  return (size) => (uniform() + uniform() + uniform() - 1.5) * size;
}

function pump(name: string, seed: number): (second: number) => string {
  const noise = noiseFrom(seed);
  let speed = 0.9;
  let demand = 0;
  let drift = 0;
  let mains = 0;
  let temperature = 55;
  return (second) => {
    const resting = (second + seed * 97) % 4100 > 3650;
    speed += ((resting ? 0.62 : 1) - speed) * 0.03;
    drift = drift * 0.94 + noise(0.0009);
    demand = demand * 0.993 + drift;
    mains = mains * 0.998 + noise(0.08);
    temperature += (24 + 38 * speed - temperature) * 0.003;
    return [
      new Date(START + second * 1000).toISOString().replace(".000", ""),
      name,
      (120 * speed * (1 + demand) + noise(0.9)).toFixed(2),
      (0.9 + (3.4 * speed) / (1 + demand) + noise(0.02)).toFixed(3),
      (233 - 3 * speed + mains + noise(0.08)).toFixed(2),
      (temperature + noise(0.08)).toFixed(2),
    ].join(",");
  };
}

export function sample(seconds = SECONDS): string {
  const pumps = [pump("north", 11), pump("south", 29)];
  const lines = ["time,device,flow (l/min),pressure (bar),voltage (V),temperature (°C)"];
  for (let second = 0; second < seconds; second++) lines.push(...pumps.map((row) => row(second)));
  return `${lines.join("\n")}\n`;
}
