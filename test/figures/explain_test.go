package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/testenv"
)

var proportionalSize = regexp.MustCompile(`Pss:\s+(\d+)`)

// treeKiB returns the memory of a process and its descendants, with what they share counted once.
func treeKiB(pid string) (size int) {
	usage, _ := os.ReadFile("/proc/" + pid + "/smaps_rollup") // it may have ended
	if found := proportionalSize.FindSubmatch(usage); found != nil {
		size, _ = strconv.Atoi(string(found[1]))
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, child := range strings.Fields(string(children)) {
			size += treeKiB(child)
		}
	}
	return size
}

// runMeasured returns what a command prints, and the most memory that it was seen to take.
func runMeasured(b *testing.B, command *exec.Cmd) (output string, peakKiB int) {
	var printed strings.Builder
	command.Stdout = &printed
	must(b, command.Start())
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for ticks := time.Tick(time.Second); ; {
		select {
		case err := <-ended:
			must(b, err)
			return printed.String(), peakKiB
		case <-ticks:
			peakKiB = max(peakKiB, treeKiB(fmt.Sprint(command.Process.Pid)))
		}
	}
}

// BenchmarkExplain has the cause at the very start of a recording of 10 s, so that every search covers all of it.
func BenchmarkExplain(b *testing.B) {
	program := testenv.Compile(b, "testdata/late_crash.c", "-O2")
	for _, work := range []string{"computing", "allocating"} {
		b.Run(work, func(b *testing.B) {
			path, peakKiB := b.TempDir()+"/run.rec", 0
			record := func() float64 {
				command := exec.Command("sh", "-c", `ulimit -c 0; exec "$@"`, "sh", testenv.Backstep(b), "record", "-o", path, "--", program, work, "10")
				return timed(func() { _ = command.Run() }) // it crashes
			}
			explain := func() float64 {
				return timed(func() {
					output, size := runMeasured(b, exec.Command(testenv.Backstep(b), "explain", path))
					if peakKiB = max(peakKiB, size); !strings.Contains(output, "spoil()") {
						b.Fatal(output)
					}
				})
			}
			var recorded, explained float64
			for b.Loop() {
				recorded += record()
				explained += explain()
			}
			b.ReportMetric(1000*recorded/float64(b.N), "recording-ms")
			b.ReportMetric(1000*explained/float64(b.N), "explain-ms")
			b.ReportMetric(explained/recorded, "x-recording")
			b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
		})
	}
}
