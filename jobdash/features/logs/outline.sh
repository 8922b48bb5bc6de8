# shellcheck shell=sh

# seek STARTS STEPS NOTES: set the patterns, for lines in lower case, of the lines that `outline`
# puts first: those that state a run's length, give its step, or say something else about totals.
seek() {
  # As literals, because some awks compile a pattern in a variable at each use.
  sought="function is_start(text) { return text ~ /$1/ }
    function is_step(text) { return text ~ /$2/ }
    function note_at(text) { return match(text, /$3/) }"
}

# outline PATH OFFSET REACH: scan REACH bytes before OFFSET, and print sample lines as
# `OFFSET TEXT`, in no order and within 40,000 bytes.
#
# If REACH falls short of the file's start, a quarter of it is spent there, on sought lines alone.
# The text in between is not scanned, and an OFFSET with no text marks its end.
outline() {
  top=$(($2 > $3 ? $3 / 4 : 0))
  from=$(($2 > $3 ? $2 - $3 + top : 0))
  # shellcheck disable=SC2020 # Two characters become newlines.
  { if [ "$top" != 0 ]; then head -c "$top" <"$1"; printf '\n\001\n'; fi
    tail -c "+$((from + 1))" <"$1" | head -c "$(($2 - from + 300))"
  } | tr '\r\b\t\0' '\n\n  ' | samples "$from" | sort -k 1,1n -k 2,2nr |
  awk '++count[$1] <= ($1 == 2 ? 100 : 50) && (bytes += length($0)) <= 40000 { print substr($0, 3) }'
}

# samples FROM: print `RANK OFFSET TEXT` for the last two lines of each shape. Lines have the same
# shape if they differ only in their numbers, and rows of numbers if their headings do. Rank 0 is
# for the last runs' lengths and the last run's first step. Rank 1 is for other sought lines, and
# for headings with a step counter, each with its first row.
samples() {
  awk -v from="$1" "$sought"'
    function shape_of(line,   shape) {
      shape = substr(line, 1, 90); gsub(/[^A-Za-z]+/, "", shape)
      if (is_row = shape ~ /^(e|E|nan)*$/) return "row " above
      shape = substr(shape, 1, 32) (line ~ /^ /) (index(line, "100%") > 0) (index(line, "=") > 0)
      if (index(line, "%|") && match(line, /\/[0-9]+ \[/)) shape = shape substr(line, RSTART, RLENGTH)
      return shape
    }
    function kind_of(lower) {
      if (is_start(lower)) return "start"
      if (is_step(lower)) return "step"
      if (note_at(lower)) return "note"
      if (lower ~ /(^|[ "|,])(step|epoch|iter|nfi)([ "|,]|$)/ && lower !~ /[=:]| [0-9]/) return "heading"
      return ""
    }
    function take(line,   shape, kind, sample) {
      shape = shape_of(line)
      if (is_row && line !~ /[0-9]/) return
      if (!(shape in kinds)) kinds[shape] = is_row ? "" : kind_of(tolower(substr(line, 1, 8000)))
      kind = kinds[shape]
      if (length(line) > 400 && (is_row || kind == "heading")) gsub(/ +/, " ", line)
      # The count of a wide progress bar comes after its drawing.
      if (length(line) > 400) sub(/%\|[^|]*\|/, "%||", line)
      # A long list of settings may state its total anywhere.
      if (kind == "note" && length(line) > 400 && note_at(tolower(substr(line, 1, 8000))))
        line = substr(line, RSTART > 100 ? RSTART - 100 : 1)
      sample = sprintf("%.0f %s\n", place, substr(line, 1, 400))
      if (!is_row) above = shape
      if (kind == "note" && !(shape in last)) firsts[shape] = sample
      if (kind == "start") { starts[runs++ % 12] = sample; first = heading = ""; awaited = 1 }
      if (kind == "heading") { heading = sample; heading_shape = shape }
      if (awaited && (kind == "step" || (is_row && heading != ""))) {
        first = (is_row ? "0 " heading : "") "0 " sample; awaited = 0
      }
      if (is_row && heading != "") { firsts[heading_shape] = sample; heading = "" }
      if (kind != "" || !at_top) { earlier[shape] = last[shape]; last[shape] = sample }
    }
    BEGIN { at_top = from > 0 }
    at_top && $0 == "\001" {
      at_top = awaited = 0; held = heading = ""; at = from; cut = 1
      printf "0 %.0f \n", from; next
    }
    # The last line, and the first after the gap, may be cut.
    { if (held != "") take(held)
      held = cut ? "" : $0; cut = 0; place = at; at += length($0) + 1 }
    END {
      printf "%s", first
      for (run in starts) printf "0 %s", starts[run]
      for (shape in firsts) if (firsts[shape] != last[shape]) printf "1 %s", firsts[shape]
      for (shape in last) {
        rank = kinds[shape] == "" ? 2 : 1
        printf "%d %s", rank, last[shape]
        if (earlier[shape] != "") printf "%d %s", rank, earlier[shape]
      }
    }
  '
}
