# shellcheck shell=sh

# read_manifest FOLDER: print the run's manifest, or nothing if it cannot be read.
read_manifest() { cat "$1/manifest.json" 2>/dev/null; }
