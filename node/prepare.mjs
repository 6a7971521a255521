// Builds the package into node/dist. CROSSLOCK_BUILD_PROFILE=dev builds the Rust without optimisation.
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

/** Returns the paths of the addon and the command as Cargo reports them, wherever its target folder is. */
function compileRust(platform) {
  const profile = process.env.CROSSLOCK_BUILD_PROFILE || "release";
  const packages = ["-p", "crosslock-node", "-p", "crosslock-cli"];
  const env = { ...process.env };
  // With musl, Rust links the C library statically unless told not to, and then builds no addon.
  if (platform.endsWith("-musl")) env.RUSTFLAGS = `${env.RUSTFLAGS ?? ""} -C target-feature=-crt-static`;
  const report = execFileSync(
    "cargo",
    ["build", ...packages, "--profile", profile, "--message-format=json-render-diagnostics"],
    { cwd: root, env, stdio: ["ignore", "pipe", "inherit"], encoding: "utf8", maxBuffer: Infinity },
  );
  const messages = report
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const libraries = messages.findLast((message) => message.target?.name === "crosslock_node").filenames;
  return {
    addon: libraries.find((file) => /\.(so|dylib|dll)$/.test(file)),
    command: messages.findLast((message) => message.executable).executable,
  };
}

function install(built, name) {
  const path = join(root, "node/dist", name);
  // Writing over a loaded file would crash the processes that use it.
  copyFileSync(built, `${path}.new`);
  renameSync(`${path}.new`, path);
}

try {
  compileTypeScript();
  const { platformName } = await import("./dist/platform.js");
  const { addon, command } = compileRust(platformName());
  install(addon, "crosslock.node");
  // The manifest has one name for every platform, and Windows needs this ending.
  install(command, "crosslock.exe");
} catch (error) {
  const lacksRust = error.code === "ENOENT" && error.path === "cargo";
  console.error(
    lacksRust ? "Building crosslock from source needs Rust: see https://rustup.rs" : error.message,
  );
  process.exitCode = 1;
}
