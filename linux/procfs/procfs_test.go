package procfs

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

func TestParseMaps(t *testing.T) {
	got, err := parseMaps("1000-3000 r-xs 0000a000 103:02 77     /a b  (deleted)\n4000-5000 rw-p 00000000 00:00 0 \n")
	want := []Mapping{
		{arch.Span(0x1000, 0x2000), unix.PROT_READ | unix.PROT_EXEC, true, 0xa000, unix.Mkdev(0x103, 2), 77, "/a b  (deleted)"},
		{Range: arch.Span(0x4000, 0x1000), Prot: unix.PROT_READ | unix.PROT_WRITE},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseMaps("1000 r-xp\n"); err == nil {
		t.Error("a malformed line was accepted")
	}
}

func TestReadsThisProcess(t *testing.T) {
	pid := ptrace.TID(os.Getpid())
	if tids, err := Threads(pid); err != nil || len(tids) < 2 || tids[0] != pid {
		t.Errorf("threads %v, %v", tids, err)
	}
	if status, err := ReadStatus(pid); err != nil || status.Process != pid || status.Dead() || !status.Caught.Has(unix.SIGSEGV) {
		t.Errorf("status %+v, %v", status, err)
	}
	const atPageSize = 6
	if auxv, err := Auxv(pid, false); err != nil || auxv[atPageSize] != uint64(arch.PageSize) {
		t.Errorf("auxv %v, %v", auxv, err)
	}
}

func TestStatOfAnAwkwardName(t *testing.T) {
	const text = "71 (a) Z (b) S 1 70 70 0 -1 4194304 88 0 0 0 5 4 0 0 20 0 1 0 5417 2568192 220 0 0 0 0 0 0 0 0 0 0 0 0 0 17 3 0 0 0 0 0 0 0 0 0 0 0 0 768\n"
	if got, err := ParseStat(text); got != (Stat{"a) Z (b", 'S', 1, 70, 88, 9, 5417, 3, 1, 768}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := ParseStat(text[:40]); err == nil {
		t.Error("half a file was accepted")
	}
}

func TestReadFileIsAsTheStandardOne(t *testing.T) {
	long := filepath.Join(t.TempDir(), "long")
	if err := os.WriteFile(long, bytes.Repeat([]byte("a line\n"), 5000), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{long, "/proc/self/cmdline", "/proc/self/none", "/proc/self"} {
		want, wantErr := os.ReadFile(name)
		got, err := ReadFile(name)
		if !bytes.Equal(got, want) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Errorf("%s: got %d bytes (%v), want %d (%v)", name, len(got), err, len(want), wantErr)
		}
	}
}
