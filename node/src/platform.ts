/** Finds the addon and the command. A published package has them in an optional dependency for each platform. */
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { dirname, join } from "node:path";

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
  const { version, optionalDependencies } = require("../../package.json");
  const name = `@crosslock/${platformName()}`;
  if (!optionalDependencies?.[name]) {
    throw new Error(
      `crosslock has no ready-made build for ${platformName()}. ` +
        "Install it from a clone or its git URL, which compiles it with Rust.",
    );
  }
  const manifest = resolve(`${name}/package.json`);
  const found = manifest && require(manifest).version;
  if (manifest && found === version) return dirname(manifest);
  throw new Error(
    `crosslock needs its optional dependency ${name}@${version}, ` +
      `${found ? `but found version ${found}` : "which is not installed"}. ` +
      "Install again on this machine with optional dependencies, as in `npm install --include=optional`. " +
      "If the lock file does not list that package, first delete the lock file and node_modules.",
  );
}

function resolve(file: string): string | undefined {
  try {
    return require.resolve(file);
  } catch {
    return undefined;
  }
}
