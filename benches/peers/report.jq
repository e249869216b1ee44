# Turns the rows that `run` records into tables, and into the curves of its plot.

def median(f): sort_by(f) | .[length / 2 | floor];

# One object for each figure of a row. A batch of one has no stream of its own.
def figures:
  {size: 0, offset: 0, memory: "allocated", ranks: 2} + .
  | (if .batch == 1 then del(.stream_ns) else . end) as $row
  | ("latency_ns", "stream_ns", "KiB", "mappings", "descriptors") | select($row[.])
  | $row + {figure: rtrimstr("_ns"), value: $row[.]};

# What must be the same in two figures that are compared.
def key: [.section, .ranks, .memory, .op, .offset, .size, .figure];

# The key of the figure that bounds this one.
def limit_key:
  if .op == "put" or .op == "put_signal" or (.op == "get" and .offset == 0) then .op = "memcpy"
  elif (.op == "send" or .op == "barrier") and .size == 8 then .op = "flag_pingpong"
  else . end
  | key;

# Each of our figures, with its best peer and its limit. Only figures of one repeat are divided,
# since a host may move its cores at any time. The repeat with the median ratio stands for all.
def comparisons:
  map(figures)
  | (reduce (.[] | select(.role != "ours")) as $other ({};
      .[$other | [.role, .repeat, key] | tojson] += [$other])) as $others
  | def best($role; $key): $others[[$role, .repeat, $key] | tojson] // [] | min_by(.value);
    map(select(.role == "ours")
      | .peer = best("peer"; key)
      | .limit = (best("limit"; key) // best("limit"; limit_key))
      | .ratio = (if .peer then .peer.value / .value else null end))
  | group_by([key, .who])
  | map(median([.ratio, .value]) + {ratios: map(.ratio | values)});

def losses: map(select(.ratio and .ratio < 1) | .who = "\(.section): \(.who)") | sort_by(.ratio);

def left($width): . + (" " * ($width - length) // "");
def right($width): (" " * ($width - length) // "") + .;

def number:
  if . == null then ""
  else (if . >= 100 then 1 elif . >= 10 then 10 elif . >= 0.1 then 100 else 10000 end) as $scale
    | . * $scale | round / $scale | tostring end;

def bytes:
  def scaled($units):
    if . % 1024 == 0 and ($units | length) > 1 then . / 1024 | scaled($units[1:])
    else "\(.)\($units[0])" end;
  scaled(["", "K", "M", "G"]);

def title:
  [.op, (.size | select(. > 0) | bytes), (.offset | select(. > 0) | "+\(.)"),
    (.memory | select(. != "allocated")), (.ranks | select(. != 2) | "on \(.)")]
  | join(" ");

# Times are in ns. The ratio is the peer's figure over ours, so below 1 the peer wins.
def table:
  [["row", "figure", "through", "best peer", "limit", "udma", "peer", "ratio", "range", "limit"]]
  + map([title, .figure, .who, .peer.who // "", (.limit | if .who == "" then .op else .who end) // "",
      (.value, .peer.value, .ratio | number),
      (.ratios | if length > 1 then "\(min | number)-\(max | number)" else "" end),
      (.limit.value | number)])
  | (transpose | map(map(length) | max)) as $widths
  | .[] | . as $cells
  | [(0, 1, 2, 5, 3, 6, 7, 8, 4, 9) as $column
      | $cells[$column] | if $column < 5 then left($widths[$column]) else right($widths[$column]) end]
  | join("  ") | sub(" +$"; "");

# For gnuplot: an operation, a contender, a size, and its median latency and streamed time.
def curves:
  map(select(.op == "put" or .op == "get" or .op == "memcpy"))
  | group_by([.op, .who, .size])[]
  | group_by(.repeat) as $repeats
  | def typical(f): $repeats | map(map(f) | min) | median(.);
    [.[0] | .op, (if .who == "" then .op else .who end), .size] + [typical(.latency_ns), typical(.stream_ns)]
  | @tsv;
