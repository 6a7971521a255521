/**
 * The published package's install script. It puts the binary in the place of `node/launcher.sh`, which needs a
 * shell. It never fails: an install for another platform is no error, and using the package tells what is missing.
 */
import { copyFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { nativeFolder } from "./platform";

// pnpm starts every command from a shell script. For a binary that shell stays on, and passes on no signal.
const isWorthIt = process.platform === "win32" || !process.env.npm_config_user_agent?.startsWith("pnpm/");

if (isWorthIt) {
  try {
    const command = join(__dirname, "crosslock.exe");
    // The rename leaves alone any other link to the launcher, as from a package manager's store.
    copyFileSync(join(nativeFolder(), "crosslock.exe"), `${command}.new`);
    renameSync(`${command}.new`, command);
  } catch (error) {
    console.error(String(error));
  }
}
