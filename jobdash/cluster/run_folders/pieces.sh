# shellcheck shell=sh

# read_pieces FOLDER: print the records of pieces that a run's jobs have left in it.
read_pieces() { find "$1" -name 'pieces.[0-9]*' -type f -exec cat {} + 2>/dev/null; }
