package record_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/recfiletest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func witness(t *testing.T) (program string, inbox, untouched arch.Addr) {
	program = testenv.Compile(t, "../../../recorder/full/testdata/witness.c", "-no-pie", "-fno-pie", "-Wl,-z,now")
	symbols, err := testenv.Symbols(program)
	must(t, err)
	return program, symbols["inbox"].Start, symbols["untouched"].Start + 1<<15
}

// replaceLast returns a well-formed copy of a recording, whose events have edited in place of the last original.
func replaceLast(t *testing.T, path string, original, edited []byte) string {
	sections := recfiletest.Split(t, path)
	for i, s := range slices.Backward(sections) {
		if at := bytes.LastIndex(s.Data, original); at >= 0 && s.Kind == recfile.Events {
			sections[i].Data = slices.Concat(s.Data[:at], edited, s.Data[at+len(original):])
			return writeFile(t, recfiletest.Join(recfile.Version, sections...))
		}
	}
	t.Fatalf("no event has %q", original)
	return ""
}

// memoryEffect lays out a write as docs/format.md says.
func memoryEffect(addr arch.Addr, text string) []byte {
	return append(binary.AppendUvarint(binary.AppendUvarint([]byte{1}, uint64(addr)), uint64(len(text))), text...)
}

func TestWrongRecordingIsNeverShown(t *testing.T) {
	program, inbox, untouched := witness(t)
	path, written := record(t, 0, "--", program, "sleep"), memoryEffect(inbox+100, "what the kernel wrote")
	const byRead = ` is different.*the last event that could have written it is the call of read at`
	for name, c := range map[string]struct {
		original, edited []byte
		want             string
	}{
		"dropped write":  {written, nil, fmt.Sprint("memory at ", inbox+100, byRead)},
		"flipped byte":   {[]byte("kernel wrote"), []byte("jernel wrote"), fmt.Sprint("memory at ", inbox+109, byRead)},
		"stray write":    {written, append(memoryEffect(untouched, "stray"), written...), fmt.Sprint("memory at ", untouched, byRead)},
		"changed vector": {[]byte("in a vector reg."), []byte("in a Vector reg."), "xmm0 to xmm15.*the call of rt_sigreturn at"},
	} {
		t.Run(name, func(t *testing.T) {
			damaged, want := replaceLast(t, path, c.original, c.edited), c.want+`.*still sound up to (\S+);`
			sound := regexp.MustCompile(want).FindStringSubmatch(finish(t, start(t, "verify", damaged), 1, "FAILED", want, "1 of 1 parts failed"))[1]

			traced := finish(t, start(t, "trace", "--from", damaged, "-b", "mark", "--print", "n"), 1, want)
			if regexp.MustCompile(` n=[45]`).MatchString(traced) {
				t.Errorf("the trace has hits from the wrong past:\n%s", traced)
			}

			gdb := replayInGDB(t, overPipe(t, damaged))
			gdb.Do("monitor goto end", want)
			gdb.Do("break mark if n == 4")
			gdb.Do("continue", want)
			gdb.Do("info breakpoints", `mark.*n == 4\s+(\(.*\)\s+)?$`) // never hit
			if said := gdb.Do("monitor goto " + sound); strings.Contains(said, "differs") {
				t.Errorf("what is called sound is refused: %s", said)
			}
		})
	}
}

func TestParanoidStopsAtTheCall(t *testing.T) {
	program, inbox, _ := witness(t)
	damaged := replaceLast(t, record(t, 0, "--paranoid", "--", program, "sleep"), memoryEffect(inbox+100, "what the kernel wrote"), nil)
	pattern := fmt.Sprintf(`run at (\d+):\S+ \(memory at %v is different.*the call of read at (\d+):`, inbox+100)
	ticks := regexp.MustCompile(pattern).FindStringSubmatch(finish(t, start(t, "verify", damaged), 1, pattern))
	var found, call int
	_, err := fmt.Sscan(ticks[1]+" "+ticks[2], &found, &call)
	if err != nil || found != call+1 {
		t.Errorf("the call at tick %d is found out at %d", call, found)
	}
}

func TestVerifySaysWhatItProved(t *testing.T) {
	path := record(t, 0, "--children=all", "--", "sh", "-c", "true | cat; :")
	output := finish(t, start(t, "verify", path), 0, "cat .*: replays exactly\n")
	listed := finish(t, start(t, "replay", "--list", path), 0)
	if strings.Count(output, ": replays exactly\n") != strings.Count(listed, "\n") {
		t.Errorf("not every part is verified:\n%s", output)
	}

	whole, err := os.ReadFile(path)
	must(t, err)
	finish(t, start(t, "verify", writeFile(t, whole[:len(whole)-1])), 1, "cut short", "its end is missing")
	start(t, "replay", "127.0.0.1:0", kept).Expect("only the general registers are checked")
	finish(t, start(t, "verify", kept), 0, "format 1 has nothing to check memory")

	unrecorded := record(t, 0, "--", testenv.Compile(t, "testdata/unrecordable.c"))
	finish(t, start(t, "verify", unrecorded), 0, "ran on unrecorded.*: replays exactly\n")

	killed := newPath(t)
	recorder := start(t, "record", "-o", killed, "--", "sh", "-c", "echo $$; read line")
	var pid int
	_, err = fmt.Sscan(recorder.Expect(`\d+\n`)[0], &pid)
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	recorder.ExpectExit(128 + 9)
	finish(t, start(t, "verify", killed), 0, "SIGKILL: replays exactly")
}
