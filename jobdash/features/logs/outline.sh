# shellcheck shell=sh

# seek STARTS STEPS NOTES: set the patterns, for lines in lower case, of the lines that `outlines`
# puts first: those that state a run's length, give its step, or say something else about totals.
seek() {
  # As literals, because some awks compile a pattern in a variable at each use.
  sought="function is_start(text) { return text ~ /$1/ }
    function is_step(text) { return text ~ /$2/ }
    function note_at(text) { return match(text, /$3/) }"
}

# plan_outline PATH OFFSET REACH: have `outlines` scan REACH bytes before OFFSET. Sets `outline` to
# the number that it will give this log.
plans='' planned=0
plan_outline() {
  planned=$((planned + 1))
  outline=$planned
  eval "scanned$outline=\$1"
  plans="$plans
    text_to_scan $outline \"\$scanned$outline\" $2 $3"
}

# outlines MARK: print sample lines of each planned log as `NUMBER OFFSET TEXT`, in no order and
# within 40,000 bytes for each. One pipeline for all is three times as quick as one for each.
outlines() {
  [ -n "$plans" ] || return 0
  mark=$1
  # shellcheck disable=SC2020 # Two characters become newlines.
  eval "$plans" | tr '\r\b\t\0' '\n\n  ' | samples | sort -k 1,1n -k 2,2n -k 3,3nr | awk '
    { sample = substr($0, length($1) + 4) }
    ++count[$1, $2] <= ($2 == 2 ? 100 : 50) && (bytes[$1] += length(sample) + 2) <= 40000 {
      print $1, sample
    }'
}

# text_to_scan NUMBER PATH OFFSET REACH: print the line `MARK NUMBER FROM`, and the text.
#
# If REACH falls short of the file's start, a quarter of it is spent there, on sought lines alone.
# The text in between is not scanned, and a sample with no text marks its end.
text_to_scan() {
  top=$(($4 / 4))
  from=$(($3 > $4 ? $3 - $4 + top : 0))
  printf '\n%s %s %s\n' "$mark" "$1" "$from"
  if [ "$from" = 0 ]; then
    head -c "$(($3 + 300))" <"$2"
  else
    head -c "$top" <"$2"
    printf '\n\001\n'
    tail -c "+$((from + 1))" <"$2" | head -c "$(($3 - from + 300))"
  fi
}

# samples: print `NUMBER RANK OFFSET TEXT` for the last two lines of each shape in each log. Lines
# have the same shape if they differ only in their numbers, and rows of numbers if their headings
# do. Rank 0 is for the last runs' lengths and the last run's first step. Rank 1 is for other sought
# lines, and for headings with a step counter, each with its first row.
samples() {
  awk -v mark="$mark" "$sought"'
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
      if (kind == "start") {
        starts[runs++ % 12] = sample; first = first_heading = heading = ""; awaited = 1
      }
      if (kind == "heading") { heading = sample; heading_shape = shape }
      if (awaited && (kind == "step" || (is_row && heading != ""))) {
        first_heading = is_row ? heading : ""; first = sample; awaited = 0
      }
      if (is_row && heading != "") { firsts[heading_shape] = sample; heading = "" }
      if (kind != "" || !at_top) { earlier[shape] = last[shape]; last[shape] = sample }
    }
    function show(rank, sample) { if (sample != "") printf "%d %d %s", number, rank, sample }
    function finish_log(   run, shape) {
      show(0, first_heading); show(0, first)
      for (run in starts) show(0, starts[run])
      for (shape in firsts) if (firsts[shape] != last[shape]) show(1, firsts[shape])
      for (shape in last) {
        show(kinds[shape] == "" ? 2 : 1, last[shape])
        show(kinds[shape] == "" ? 2 : 1, earlier[shape])
      }
      split("", starts); split("", firsts); split("", last); split("", earlier); split("", kinds)
      first = first_heading = heading = above = held = ""; runs = awaited = cut = at = 0
    }
    index($0, mark) == 1 { finish_log(); number = $2; from = $3 + 0; at_top = from > 0; next }
    at_top && $0 == "\001" {
      at_top = awaited = 0; held = heading = ""; at = from; cut = 1
      show(0, sprintf("%.0f \n", from)); next
    }
    # The last line, and the first after the gap, may be cut.
    { if (held != "") take(held)
      held = cut ? "" : $0; cut = 0; place = at; at += length($0) + 1 }
    END { finish_log() }
  '
}
