package pttest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/test/testenv"
)

// Libipt is Intel's decoder, behind a small program.
type Libipt struct {
	t       testing.TB
	program string
}

// NewLibipt builds the program.
func NewLibipt(t testing.TB) Libipt {
	t.Helper()
	probe := exec.Command(testenv.Tool(t, "gcc", "gcc"), "-E", "-xc", "-")
	probe.Stdin = strings.NewReader("#include <intel-pt.h>")
	if probe.Run() != nil {
		testenv.Unavailable(t, "libipt is missing: apt-get install libipt-dev")
	}
	return Libipt{t, testenv.Compile(t, here("testdata/libipt.c"), "-O2", "-lipt")}
}

func (l Libipt) command(mode string, trace []byte, image Image) *exec.Cmd {
	args := []string{mode, WriteFile(l.t, trace)}
	for _, m := range image {
		args = append(args, WriteFile(l.t, m.Code), "0", fmt.Sprint(len(m.Code)), fmt.Sprint(uint64(m.Start)))
	}
	return exec.Command(l.program, args...)
}

// Count returns how many "packets", or instructions in "blocks", libipt finds, and the CPU time that it takes.
func (l Libipt) Count(mode string, trace []byte, image Image) (count int, took time.Duration) {
	output, err := l.command(mode, trace, image).CombinedOutput()
	if _, scanErr := fmt.Sscan(string(output), &count, &took); err != nil || scanErr != nil {
		l.t.Fatalf("libipt %s: %v: %s", mode, err, output)
	}
	return count, took
}

// Addrs yields the instructions that libipt finds.
func (l Libipt) Addrs(trace []byte, image Image) iter.Seq[arch.Addr] {
	return stream(l.t, l.command("addresses", trace, image), func(r *bufio.Reader) (arch.Addr, error) {
		word, err := r.Peek(8)
		if err != nil {
			return 0, err
		}
		addr := binary.LittleEndian.Uint64(word)
		_, err = r.Discard(8)
		return arch.Addr(addr), err
	})
}

// Perf returns a command of Linux's perf that keeps out of the user's own settings and cache.
func Perf(t testing.TB, args ...string) *exec.Cmd {
	command := exec.Command(testenv.Tool(t, "perf", "linux-perf"), args...)
	command.Env = append(command.Environ(), "HOME="+t.TempDir(), "DEBUGINFOD_URLS=")
	return command
}

// PerfAddrs yields the instructions that perf script finds in a perf.data.
func PerfAddrs(t testing.TB, path string) iter.Seq[arch.Addr] {
	return stream(t, Perf(t, "script", "--itrace=i1ie", "-F", "ip", "-i", path), func(r *bufio.Reader) (arch.Addr, error) {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return 0, err
		}
		addr, err := strconv.ParseUint(string(bytes.TrimSpace(line)), 16, 64)
		return arch.Addr(addr), err
	})
}

func stream(t testing.TB, command *exec.Cmd, next func(*bufio.Reader) (arch.Addr, error)) iter.Seq[arch.Addr] {
	return func(yield func(arch.Addr) bool) {
		var complaints bytes.Buffer
		command.Stderr = &complaints
		output := bufio.NewReaderSize(Must(command.StdoutPipe()), 1<<16)
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		addr, err := next(output)
		for ; err == nil && yield(addr); addr, err = next(output) {
		}
		if err != io.EOF {
			_ = command.Process.Kill()
		}
		if status := command.Wait(); err != nil && (err != io.EOF || status != nil) {
			t.Errorf("%s: %v, %v\n%s", command.Path, err, status, &complaints)
		}
	}
}

// Save writes a perf.data and returns its path.
func Save(t testing.TB, file *perfdata.File) string {
	t.Helper()
	var data bytes.Buffer
	if err := perfdata.Write(&data, file); err != nil {
		t.Fatal(err)
	}
	return WriteFile(t, data.Bytes())
}
