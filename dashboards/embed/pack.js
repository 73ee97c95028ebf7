// Run by build.rs: builds the apps into a folder, with a gzip of each file and a list of them.

import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { argv } from "node:process";
import { gzipSync } from "node:zlib";
import { build } from "vite";

const out = argv[2];
await build({ logLevel: "warn", build: { outDir: out, emptyOutDir: true, reportCompressedSize: false } });

const paths = readdirSync(out, { recursive: true }).filter((path) => statSync(join(out, path)).isFile());
for (const path of paths) writeFileSync(join(out, `${path}.gz`), gzipSync(readFileSync(join(out, path))));
writeFileSync(join(out, "list"), paths.sort().join("\n"));
