import { defineConfig } from "vite";

export default defineConfig({
  // Relative, so that the pages work in any folder and behind any proxy.
  base: "./",
  build: {
    // The Content-Security-Policy allows no data: URLs.
    assetsInlineLimit: 0,
    rolldownOptions: { input: ["index.html", "playground.html"] },
  },
  worker: { format: "es" },
  // `npm run dev` uses the API of a running `weir demo`.
  server: { proxy: { "/api": { target: process.env.WEIR_URL ?? "http://127.0.0.1:8080" } } },
});
