#!/bin/sh
# The published package's `crosslock` command, unless install.ts has put the binary in its place.
# The command inherits this shell's variables and folder, so they change only in subshells.

package() (
    script=$(readlink -f -- "$0")
    printf %s "${script%/node/dist/*}"
)

binary() (
    case $(uname -sm) in
    "Linux x86_64") platform=linux-x64 ;;
    "Linux aarch64") platform=linux-arm64 ;;
    "Darwin x86_64") platform=darwin-x64 ;;
    "Darwin arm64") platform=darwin-arm64 ;;
    *) exit ;;
    esac
    for file in "$1/node_modules/@crosslock/$platform"*/crosslock.exe "$1/../@crosslock/$platform"*/crosslock.exe; do
        # Some installers bring the builds for both C libraries, of which only one starts.
        if "$file" --version >/dev/null 2>&1; then
            printf %s "$file"
            exit
        fi
    done
)

set -- "$(binary "$(package)")" "$@"
[ -z "$1" ] || exec "$@"
shift
# Node finds the package in any other layout, or says why it is missing.
exec node "$(package)/node/dist/command.js" "$@"
