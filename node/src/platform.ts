/** Finds the addon and the command. A published package has them in an optional dependency for each platform. */
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { dirname, join } from "node:path";

// Spelt out for the tools that deploy only the files which they see required.
const ADDONS: Record<string, () => string> = {
  "linux-x64-glibc": () => require.resolve("@crosslock/linux-x64-glibc"),
  "linux-arm64-glibc": () => require.resolve("@crosslock/linux-arm64-glibc"),
  "linux-x64-musl": () => require.resolve("@crosslock/linux-x64-musl"),
  "linux-arm64-musl": () => require.resolve("@crosslock/linux-arm64-musl"),
  "darwin-x64": () => require.resolve("@crosslock/darwin-x64"),
  "darwin-arm64": () => require.resolve("@crosslock/darwin-arm64"),
  "win32-x64": () => require.resolve("@crosslock/win32-x64"),
};

/** A build from source has them beside this file. */
export function nativeFolder(): string {
  return existsSync(join(__dirname, "crosslock.node")) ? __dirname : platformFolder();
}

/** Such as `darwin-arm64` or `linux-x64-musl`. */
export function platformName(): string {
  const name = `${process.platform}-${process.arch}`;
  return process.platform === "linux" ? `${name}-${usesMusl() ? "musl" : "glibc"}` : name;
}

/** A program names its loader near its start. `process.report` would tell too, but it waits for every thread. */
function usesMusl(): boolean {
  const start = Buffer.alloc(4096);
  const file = openSync(process.execPath, "r");
  readSync(file, start);
  closeSync(file);
  return start.includes("/ld-musl-");
}

function platformFolder(): string {
  const platform = platformName();
  const findAddon = ADDONS[platform];
  if (!findAddon) {
    throw new Error(
      `crosslock has no ready-made build for ${platform}. ` +
        "Install it from a clone or its git URL, which compiles it with Rust.",
    );
  }
  const { version } = require("../../package.json");
  let problem = "which is not installed";
  try {
    const folder = dirname(findAddon());
    const found = require(join(folder, "package.json")).version;
    if (found === version) return folder;
    problem = `but found version ${found}`;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "MODULE_NOT_FOUND") throw error;
  }
  throw new Error(
    `crosslock needs its optional dependency @crosslock/${platform}@${version}, ${problem}. ` +
      "Install again on this machine with optional dependencies, as in `npm install --include=optional`. " +
      "If the lock file does not list that package, first delete the lock file and node_modules.",
  );
}
