// Builds the package into node/dist. CROSSLOCK_BUILD_PROFILE=dev builds the addon without optimisation.
import { execFileSync, execSync } from "node:child_process";
import { copyFileSync, existsSync, renameSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const inRoot = { cwd: root, stdio: ["ignore", process.stderr, "inherit"] };

function compileTypeScript() {
  const compiler = join(root, "node_modules/typescript/bin/tsc");
  // `npm install PATH` runs this script without the development dependencies.
  if (!existsSync(compiler)) {
    execSync("npm ci --include=dev --ignore-scripts --no-global --no-dry-run --no-audit --no-fund", inRoot);
  }
  execFileSync(process.execPath, [compiler, "-p", "node"], inRoot);
}

/** Returns the library's path as Cargo reports it, wherever its target folder is. */
function compileAddon() {
  const profile = process.env.CROSSLOCK_BUILD_PROFILE || "release";
  const report = execFileSync(
    "cargo",
    ["build", "-p", "crosslock-node", "--profile", profile, "--message-format=json-render-diagnostics"],
    { cwd: root, stdio: ["ignore", "pipe", "inherit"], encoding: "utf8", maxBuffer: Infinity },
  );
  return report
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .findLast((message) => message.target?.name === "crosslock_node")
    .filenames.find((file) => /\.(so|dylib|dll)$/.test(file));
}

try {
  compileTypeScript();
  const addon = join(root, "node/dist/crosslock.node");
  // Writing over a loaded library would crash the processes that use it.
  copyFileSync(compileAddon(), `${addon}.new`);
  renameSync(`${addon}.new`, addon);
} catch (error) {
  const lacksRust = error.code === "ENOENT" && error.path === "cargo";
  console.error(
    lacksRust ? "Building crosslock from source needs Rust: see https://rustup.rs" : error.message,
  );
  process.exitCode = 1;
}
