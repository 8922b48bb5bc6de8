# shellcheck shell=sh

# read_marks FILE OFFSET: print the file from that offset, up to a megabyte.
read_marks() { tail -c "+$(($2 + 1))" "$1" 2>/dev/null | head -c 1000000; }
