#!/usr/bin/env node
/** The `crosslock` command. It must not touch `process.stdout`, which would make a shared pipe non-blocking. */
import { native } from "./native";

process.exit(native.runCommand(process.argv.slice(2)));
