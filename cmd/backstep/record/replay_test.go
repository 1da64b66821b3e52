package record_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/cmd/backstep/doctor"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/recfiletest"
	"github.com/backstep-dev/backstep/test/testenv"
)

const kept = "testdata/format-1.rec"

func TestReplayWithoutTheOriginals(t *testing.T) {
	library := testenv.Compile(t, "testdata/library.c", "-shared", "-fPIC")
	program, made, path := story(t, "-Wl,--no-as-needed", library), newPath(t), newPath(t)
	secret := regexp.MustCompile(`secret (\d+)`).FindStringSubmatch(finish(t, start(t, "record", "-o", path, "--", program, "crash", made), 128+11))[1]
	must(t, os.Remove(made))
	must(t, os.Remove(library))
	must(t, os.Rename(story(t, "-O2", "-DEDITION=2"), program))
	gdb := replayInGDB(t, overPipe(t, path))
	gdb.Script(`
		monitor echo off
		break twice
		continue => SIGUSR1
		continue => twice \(n=21\) at .*library.c
		delete
		continue => SIGSEGV.*CRASH
		print edition => = 1
		print secret => = ` + secret + `
		print twice(4) => = 8
		print (int)creat(argv[2], 0600) => = -1
		watch counter
		reverse-continue => Old value = 42.*New value = 10
		info threads => \* 2 .*mark \(n=42\)
		reverse-continue => New value = 0
		backtrace => handle .*<signal handler called>.* main
		monitor bookmark handler => handler
		delete
		reverse-continue => SIGUSR1
		reverse-continue => No more reverse-execution history.*ld-linux
		monitor goto end => .
		maintenance flush register-cache
		frame => CRASH`)
	if _, err := os.Stat(made); err == nil || strings.Contains(gdb.Output(), "secret "+secret) {
		t.Error("the replay did again what the program did")
	}
}

// debug runs gdb commands on a recording, in a directory that must stay empty.
func debug(t *testing.T, path string, commands ...string) *testenv.Process {
	dir := filepath.Join(t.TempDir(), "a", "b")
	must(t, os.MkdirAll(dir, 0o700))
	path, err := filepath.Abs(path)
	must(t, err)
	command := exec.Command(testenv.Backstep(t), "debug", "--gdb", testenv.GDB(t), "--from", path, "--gdb-arg=-batch")
	for _, line := range commands {
		command.Args = append(command.Args, "--gdb-arg=--eval-command="+line)
	}
	command.Dir, command.Env = dir, append(os.Environ(), "TMPDIR="+dir, "HOME="+dir)
	p := testenv.StartCommand(t, command)
	testenv.Eventually(t, "gdb ends", p.Ended)
	if left := slices.Concat(entries(t, dir+"/../.."), entries(t, dir+"/.."), entries(t, dir)); !slices.Equal(left, []string{"a", "b"}) {
		t.Errorf("the directories have %v", left)
	}
	return p
}

// Every later version must pass this test with the same file.
func TestFormat1(t *testing.T) {
	output := finish(t, start(t, "trace", "--from", kept, "-b", "note", "--print", "what", "--print", "value", "-k", "*"), 0)
	var got []string
	for _, match := range regexp.MustCompile(`what="(\w+)" value=(\d+)|:(sys_\w+|signal_\w+)`).FindAllStringSubmatch(output, -1) {
		got = append(got, strings.Join(match[1:], ""))
	}
	want := []string{"read5", "input0", "mapped1", "rdtsc1", "sys_enter_kill", "signal_deliver", "signal10", "thread2250000750000", "main1125000375000"}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	finish(t, debug(t, kept, "handle SIGUSR1 nostop", "continue", "print total", "last total", "print what", "monitor kernel", "continue", "continue"), 0,
		`exited with status 7.* = 3375001125017.*"main".*signal_deliver.*exited with code 07`)
}

func TestKernelEvents(t *testing.T) {
	testenv.Need(t, doctor.Tracefs())
	path := record(t, 3, "--kernel-events=sys_enter_getrandom", "--", story(t), "noise", "1")
	finish(t, debug(t, path, "break mark", "continue", "monitor kernel"), 0, `sys_enter_getrandom .*len=65536`)
	library := testenv.Compile(t, "testdata/library.c", "-shared", "-fPIC")
	path = record(t, 128+11, "--kernel-events=signal_deliver", "--", story(t, "-Wl,--no-as-needed", library), "crash", newPath(t))
	if _, output := marks(t, path, "-k", "signal_deliver"); !regexp.MustCompile(`(?s)sig=10 .* n=10 .* n=42 `).MatchString(output) {
		t.Error("the handler does not follow the delivery of its signal")
	}
}

// edited returns a copy of the kept recording, with valid checksums.
func edited(t *testing.T, edit func(*recfiletest.Section)) string {
	sections := recfiletest.Split(t, kept)
	for i := range sections {
		edit(&sections[i])
	}
	return writeFile(t, recfiletest.Join(1, sections...))
}

func TestNamesAreOnlyNames(t *testing.T) {
	path := edited(t, func(s *recfiletest.Section) {
		if s.Kind == recfile.FileName || s.Kind == recfile.Begin {
			s.Data = bytes.Replace(s.Data, []byte("\x05/kept"), []byte("\x0f/../../x\n!>y;\x1b["), 1)
			s.Data = bytes.Replace(s.Data, []byte("\x05/data"), []byte("\x07../../z"), 1)
		}
	})
	finish(t, debug(t, path, "continue"), 0, `replaying /../../x\\n!>y;\\x1b\[ `, "SIGUSR1")
}

func TestBadFiles(t *testing.T) {
	good, err := os.ReadFile(kept)
	must(t, err)
	with := func(at int, value byte) string {
		return writeFile(t, slices.Concat(good[:at], []byte{value}, good[at+1:]))
	}
	for want, path := range map[string]string{
		"no such file":                 newPath(t),
		"not a regular file":           t.TempDir(),
		"it is empty":                  writeFile(t, nil),
		"not a backstep recording":     testenv.Backstep(t),
		"version 3, which is newer":    with(8, 3),
		"damaged at byte .*checksum":   with(len(good)/2, ^good[len(good)/2]),
		"something follows its end":    writeFile(t, slices.Concat(good, good)),
		"cut short.*nothing to replay": writeFile(t, good[:600]),
		`contents of "/kept" are missing`: edited(t, func(s *recfiletest.Section) {
			if s.Kind == recfile.Content {
				s.Kind = recfile.Optional
			}
		}),
	} {
		for _, command := range [][]string{{"replay", "-"}, {"trace", "-b", "note", "--from"}, {"debug", "--from"}} {
			finish(t, start(t, append(command, path)...), 1, want)
		}
	}
}

func TestCutShortAnywhere(t *testing.T) {
	whole, err := os.ReadFile(record(t, 3, "--", story(t, "-static"), "noise", "80"))
	must(t, err)
	most := 0
	for _, percent := range []int{50, 75, 100} {
		values, output := marks(t, writeFile(t, whole[:len(whole)*percent/100-1]))
		if !countsUp(values) || len(values) <= most || !strings.Contains(output, "was cut short") {
			t.Errorf("%d%% of the file has %v", percent, values)
		}
		most = len(values)
	}
}

// A program that is not the recorded one, as a processor that computes otherwise would make it seem.
func TestWrongPastIsNotShown(t *testing.T) {
	path := edited(t, func(s *recfiletest.Section) {
		if s.Kind == recfile.Content {
			s.Data = bytes.ReplaceAll(s.Data, []byte{0xba, 7, 0, 0, 0}, []byte{0xba, 6, 0, 0, 0}) // the size of the first read
		}
	})
	if output := finish(t, start(t, "trace", "--from", path, "-b", "note"), 1, "replay differs"); strings.Contains(output, "kept.c") {
		t.Error("hits are shown")
	}
}

func TestRedisInAnEmptyRoot(t *testing.T) {
	shell, root := withMounts(t), t.TempDir()
	socket, cli := filepath.Join(t.TempDir(), "s"), testenv.Tool(t, "redis-cli", "redis-tools")
	server := start(t, "record", "-o", root+"/rec", "--", testenv.Tool(t, "redis-server", "redis-server"),
		"--port", "0", "--unixsocket", socket, "--save", "", "--dir", t.TempDir())
	server.Expect("(?i)ready to accept")
	const requests = 2000
	finish(t, testenv.Start(t, cli, "-s", socket, "-r", fmt.Sprint(requests), "incr", "n"), 0, fmt.Sprint(requests))
	finish(t, testenv.Start(t, cli, "-s", socket, "shutdown", "nosave"), 0)
	finish(t, server, 0, "replays it")

	must(t, exec.Command("cp", testenv.Backstep(t), root).Run())
	finish(t, testenv.Start(t, shell[0], append(shell[1:], "-c", `chroot "$0" /backstep replay - /rec`, root)...), 1, "mount /proc")
	must(t, os.Mkdir(root+"/proc", 0o700))
	shell = append(shell, writeFile(t, []byte(`mount --rbind /proc "$1/proc"; exec chroot "$@"`)), root, "/backstep")
	hits := finish(t, testenv.Start(t, shell[0], append(shell[1:], "trace", "--from", "/rec", "-b", "incrCommand")...), 0)
	if count := strings.Count(hits, "incrCommand"); count != requests {
		t.Errorf("got %d hits", count)
	}
	testenv.Start(t, shell[0], append(shell[1:], "replay", "unix:/s", "/rec")...).Expect("Listening") // gdb reads files slowly from a pipe
	replayInGDB(t, root+"/s").Script(`
		continue => exited with status 0
		break incrCommand
		reverse-continue => Breakpoint 1, .*incrCommand
		backtrace => processCommand.*aeMain.* main
		info sharedlibrary => Yes .*target:\S+/libc.so`)
}
