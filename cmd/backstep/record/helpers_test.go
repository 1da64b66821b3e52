package record_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

var must = testenv.Must

func story(t testing.TB, flags ...string) string {
	return testenv.Compile(t, "testdata/story.c", append([]string{"-D_GNU_SOURCE", "-pthread"}, flags...)...)
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "run.rec") }

func start(t testing.TB, args ...string) *testenv.Process {
	return testenv.Start(t, testenv.Backstep(t), args...)
}

// finish waits for a program that must end with a status, and must have printed a match for each pattern.
func finish(t testing.TB, p *testenv.Process, status int, patterns ...string) string {
	t.Helper()
	p.ExpectExit(status)
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(p.Output()) {
			t.Fatalf("nothing matches %s", pattern)
		}
	}
	return p.Output()
}

// record returns the path of a recording of a program that ends with a status.
func record(t testing.TB, status int, args ...string) string {
	t.Helper()
	path := newPath(t)
	finish(t, start(t, append([]string{"record", "-o", path}, args...)...), status)
	return path
}

// marks returns the arguments of story.c's calls of mark in a recording, and all that was printed.
func marks(t testing.TB, path string, args ...string) (values []string, output string) {
	t.Helper()
	output = finish(t, start(t, append([]string{"trace", "--from", path, "-b", "mark", "--print", "n"}, args...)...), 0)
	for _, match := range regexp.MustCompile(` n=(\d+)`).FindAllStringSubmatch(output, -1) {
		values = append(values, match[1])
	}
	return values, output
}

// countsUp reports whether values are 1, 2, 3 and so on, and not none.
func countsUp(values []string) bool {
	for i, value := range values {
		if value != fmt.Sprint(i+1) {
			return false
		}
	}
	return len(values) > 0
}

// replayInGDB connects a gdb that has no file of its own to a replay.
func replayInGDB(t testing.TB, target string) *testenv.Debugger {
	gdb := testenv.StartGDB(t, testenv.GDB(t))
	gdb.Do("set sysroot target:")
	gdb.Do("target remote "+target, "from target:/lib64/ld-linux")
	return gdb
}

func overPipe(t testing.TB, path string) string {
	return "| " + testenv.Backstep(t) + " replay - " + path
}

func entries(t testing.TB, dir string) (names []string) {
	list, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range list {
		names = append(names, entry.Name())
	}
	return names
}

// withMounts returns the start of a command that runs a script in a mount namespace of its own.
func withMounts(t testing.TB) []string {
	unshare := []string{testenv.Tool(t, "unshare", "util-linux"), "--mount"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	if output, err := exec.Command(unshare[0], append(unshare[1:], "mount", "-t", "tmpfs", "none", t.TempDir())...).CombinedOutput(); err != nil {
		testenv.Unavailable(t, "cannot mount in a namespace: %s", output)
	}
	return append(unshare, "sh", "-e")
}

func writeFile(t testing.TB, contents []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, contents, 0o600))
	return path
}
