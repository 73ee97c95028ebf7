// Run by build.rs, with two folders. The first gets both apps, with a gzip of each file and a list of
// them. The second gets the playground alone, for any static file server.

import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { argv } from "node:process";
import { gzipSync } from "node:zlib";
import { build } from "vite";

const [apps, playground] = argv.slice(2);
await build({ logLevel: "warn", build: { outDir: apps, emptyOutDir: true, reportCompressedSize: false } });

const paths = readdirSync(apps, { recursive: true }).filter((path) => statSync(join(apps, path)).isFile());
const read = (path) => readFileSync(join(apps, path));
for (const path of paths) writeFileSync(join(apps, `${path}.gz`), gzipSync(read(path)));
writeFileSync(join(apps, "list"), paths.sort().join("\n"));

// An asset's name has a hash in it, so a file that holds the name needs the asset.
const needed = new Set(["playground.html"]);
const assets = paths.filter((path) => path.startsWith("assets"));
for (const path of needed) {
  const content = read(path);
  for (const asset of assets) if (content.includes(basename(asset))) needed.add(asset);
}
needed.delete("playground.html");
rmSync(playground, { recursive: true, force: true });
for (const path of needed) cpSync(join(apps, path), join(playground, path));
const page = read("playground.html").toString().replace("<html", "<html data-standalone");
writeFileSync(join(playground, "index.html"), page);
