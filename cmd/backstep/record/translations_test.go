package record_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/testenv"
)

// cache is a user's, with one program that is run again and again.
type cache struct {
	t             *testing.T
	home, program string
}

func newCache(t *testing.T) cache {
	c := cache{t, t.TempDir(), filepath.Join(t.TempDir(), "edition")}
	c.build("1")
	return c
}

func (c cache) build(edition string) {
	must(c.t, os.Rename(testenv.Compile(c.t, "testdata/edition.c", "-DEDITION="+edition), c.program))
}

func (c cache) start(args ...string) *testenv.Process {
	command := exec.Command(testenv.Backstep(c.t), args...)
	command.Env = append(os.Environ(), "XDG_CACHE_HOME="+c.home)
	return testenv.StartCommand(c.t, command)
}

func (c cache) record(edition string) {
	finish(c.t, c.start("record", "-o", newPath(c.t), "--", c.program), 0, "^edition "+edition+"\nbackstep: the program exited")
}

func (c cache) dir() string { return filepath.Join(c.home, "backstep", "translations") }

// file returns the only one.
func (c cache) file() (string, os.FileInfo) {
	names := entries(c.t, c.dir())
	if len(names) != 1 {
		c.t.Fatalf("the cache has %q", names)
	}
	path := filepath.Join(c.dir(), names[0])
	info, err := os.Stat(path)
	must(c.t, err)
	return path, info
}

// rewrites reports whether a run has so much to translate that it replaces the file.
func (c cache) rewrites(edition string) bool {
	path, before := c.file()
	must(c.t, os.Link(path, filepath.Join(c.t.TempDir(), "kept"))) // so that no new file gets its inode
	c.record(edition)
	_, after := c.file()
	return !os.SameFile(before, after)
}

func TestKeptTranslations(t *testing.T) {
	t.Parallel()
	c := newCache(t)
	c.record("1")
	if c.rewrites("1") {
		t.Error("the second run has translated it all again")
	}
	c.build("2")
	c.record("2")

	gdb := &testenv.Debugger{Process: c.start("debug", "--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-iex=set breakpoint pending on", "--", c.program)}
	gdb.Do("set prompt <<gdb>>")
	gdb.Script(`
		break printf if $rsi == 2
		break edition
		continue => edition \(\)
		continue => Breakpoint 1
		reverse-continue => edition \(\)`)
}

func TestUnsoundTranslationsAreNotUsed(t *testing.T) {
	t.Parallel()
	c := newCache(t)
	c.record("1")
	path, info := c.file()
	flip := func() error {
		data, err := os.ReadFile(path)
		data[len(data)/8] ^= 1
		must(t, err)
		return os.WriteFile(path, data, 0o600)
	}
	for name, spoil := range map[string]func() error{
		"damaged":  flip,
		"cut":      func() error { return os.Truncate(path, info.Size()/2) },
		"writable": func() error { return os.Chmod(path, 0o666) },
	} {
		must(t, spoil())
		if !c.rewrites("1") {
			t.Errorf("a %s file was used", name)
		}
	}
	must(t, os.Remove(path))
	must(t, os.Chmod(c.dir(), 0o777))
	c.record("1")
	if names := entries(t, c.dir()); len(names) > 0 {
		t.Errorf("a directory that anybody can write has got %q", names)
	}
	c.home = c.program // which is no directory
	c.record("1")
}

func TestRunsShareTheCacheAtOnce(t *testing.T) {
	t.Parallel()
	c := newCache(t)
	var runs []*testenv.Process
	for range 3 {
		runs = append(runs, c.start("record", "-o", newPath(t), "--", c.program))
	}
	for _, run := range runs {
		finish(t, run, 0, "edition 1")
	}
	if c.rewrites("1") {
		t.Error("the file is not sound")
	}
}

func TestTrimmingTheCacheSparesOtherFiles(t *testing.T) {
	t.Parallel()
	c := newCache(t)
	must(t, os.MkdirAll(c.dir(), 0o700))
	for _, name := range []string{"image.iso", "old.backstep-code"} {
		path := filepath.Join(c.dir(), name)
		must(t, os.WriteFile(path, nil, 0o600))
		must(t, os.Truncate(path, 600<<20)) // which takes no room
		must(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
	}
	c.record("1")
	if names := entries(t, c.dir()); len(names) != 2 || !slices.Contains(names, "image.iso") || slices.Contains(names, "old.backstep-code") {
		t.Errorf("the cache has %q", names)
	}
}

func TestALimitOnFileSizesIsNamed(t *testing.T) {
	t.Parallel()
	command := exec.Command("sh", "-c", `ulimit -f 100000 && exec "$@"`, "sh", testenv.Backstep(t), "record", "-o", newPath(t), "--", "true")
	finish(t, testenv.StartCommand(t, command), 1, "below the 245 MiB.*ulimit -f")
}
