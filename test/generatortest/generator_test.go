//go:build amd64

package generatortest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/testenv"
)

var (
	firstSeed = flag.Int("seed", 0, "the first seed")
	calls     = flag.Int("calls", 100, "how many calls each thread makes for a seed")
	duration  = flag.Duration("duration", 0, "go on to further seeds for this long")
)

// A seed's two low bits choose a second thread, and datagram sockets.
const kindsOfSeed = 4

type generator struct {
	sandbox                testenv.Sandbox
	dir, backstep, program string
}

func TestOddCallsReplayExactly(t *testing.T) {
	dir, err := os.MkdirTemp("", "generator") // the sandbox's user cannot reach t.TempDir
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, os.RemoveAll(dir)) })
	g := generator{sandbox: testenv.NewSandbox(t, dir), dir: dir}
	g.backstep = g.sandbox.CopyIn(testenv.Backstep(t))
	g.program = g.sandbox.CopyIn(testenv.Compile(t, "testdata/generator.c", "-O1", "-pthread"))
	began, seeds := time.Now(), 0
	for ; seeds < kindsOfSeed || time.Since(began) < *duration; seeds++ {
		seed := *firstSeed + seeds
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { g.check(t, seed) })
	}
	t.Logf("%d seeds of %d calls a thread, in %v", seeds, *calls, time.Since(began).Round(time.Second))
}

var lostHistory = regexp.MustCompile(`afresh|recording stop|not recorded`)

func (g generator) check(t *testing.T, seed int) {
	work, recording := filepath.Join(g.dir, "work"), filepath.Join(g.dir, fmt.Sprint(seed, ".rec"))
	defer func() { testenv.Must(t, os.RemoveAll(work)) }()
	defer func() { testenv.Must(t, os.RemoveAll(recording)) }()
	output := g.run(t, "sh", "-c", `mkdir "$0" && cd "$0" && exec "$@"`, work,
		g.backstep, "record", "--paranoid", "-o", recording, "--", g.program, strconv.Itoa(seed), strconv.Itoa(*calls))
	if lostHistory.Match(output) {
		t.Errorf("the recording is not whole:\n%s", output)
	}
	g.run(t, g.backstep, "verify", recording)
}

// run returns the output of a command, which must succeed.
func (g generator) run(t *testing.T, argv ...string) []byte {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience*time.Duration(2+*calls/20)+*duration/4)
	defer cancel()
	argv = slices.Concat(g.sandbox.Wrapper, argv)
	output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv[len(g.sandbox.Wrapper):], err, output)
	}
	return output
}
