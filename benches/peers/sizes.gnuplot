# Draws the curves of report.jq, which are in the file that is its argument, as SVG.
set terminal svg size 920,640 dynamic font "sans-serif,13" background "white"
set logscale xy
set xrange [1:16 * 2**20]
set xtics ("1 B" 1, "64 B" 64, "4 KiB" 2**12, "256 KiB" 2**18, "16 MiB" 2**24) nomirror
set ytics nomirror
unset mytics
set border 3 linecolor "gray50"
set grid linetype 1 linecolor "gray90"

# Each curve's name in the file, its title and its colour, which the colour-blind can tell apart.
array name[5] = ["memcpy", "libfabric", "UCX", "rma", "queue"]
array label[5] = ["memcpy", "libfabric shm", "UCX", "udma rma", "udma queue"]
array colour[5] = ["#808080", "#009e73", "#e69f00", "#56b4e9", "#0050a0"]
do for [i = 1:5] {
    set style line i linecolor rgb colour[i] linewidth 2 pointtype 2 * i + 1 pointsize 0.6
}
set style line 1 dashtype 2 pointtype -1
rows(op, i) = sprintf("< grep '^%s\t%s\t' '%s'", i == 1 ? "memcpy" : op, name[i], ARG1)

set multiplot layout 2,2
do for [op in "put get"] {
    set title "Latency of a ".op
    set ytics ("1 ns" 1, "10 ns" 10, "100 ns" 100, "1 µs" 1e3, "10 µs" 1e4, "100 µs" 1e5, "1 ms" 1e6)
    set key top left reverse Left
    plot for [i = 1:5] rows(op, i) using 3:4 with linespoints linestyle i title label[i]
    set title "Bandwidth of a stream of ".op."s"
    set ytics ("10 MB/s" 0.01, "100 MB/s" 0.1, "1 GB/s" 1, "10 GB/s" 10, "100 GB/s" 100)
    unset key
    plot for [i = 1:5] rows(op, i) using 3:($3 / $5) with linespoints linestyle i
}
unset multiplot
