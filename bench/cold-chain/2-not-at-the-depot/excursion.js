const state = context.get("state") ?? { end: 0, fixes: {}, pairs: [] };
context.set("state", state);
const tables = flow.get("tables");
const [, vehicle, container] = msg.topic.split("/");
const { time, celsius } = msg.payload;
const mean = (pairs, name) => pairs.reduce((sum, pair) => sum + pair[name], 0) / pairs.length;

if (time >= state.end) {
  const rows = [];
  for (const { container, content, lowest, highest } of tables["limits.csv"]) {
    const pairs = state.pairs.filter((pair) => pair.container === container && (pair.celsius < lowest || pair.celsius > highest));
    const readings = pairs.map((pair) => pair.celsius);
    if (pairs.length) rows.push([container, content, Math.min(...readings), Math.max(...readings), mean(pairs, "lat"), mean(pairs, "lon")]);
  }
  if (rows.length) node.send({ payload: { to: new Date(state.end * 1000), rows } });
  state.end = time - (time % 10) + 10;
  state.pairs = [];
}

const fix = state.fixes[vehicle];
const depot = tables["depots.csv"].find((depot) => depot.vehicle === vehicle);
if (container === "location") state.fixes[vehicle] = msg.payload;
else if (fix?.time > time - 5 && Math.abs(fix.lat - depot.depot_lat) + Math.abs(fix.lon - depot.depot_lon) > 0.002) state.pairs.push({ ...fix, container, celsius });
