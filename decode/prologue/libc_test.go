package prologue

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// sample is compiled code, with the compiler's own word on its frames.
type sample struct {
	code    Code
	entries frame.FrameDescriptionEntries
	// calls are the return addresses, and stops all the instructions.
	calls, stops []Point
}

func openELF(t testing.TB, path string) *elf.File {
	file, err := elf.Open(path)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func contents(t testing.TB, file *elf.File, section string) []byte {
	data, err := file.Section(section).Data()
	testenv.Must(t, err)
	return data
}

var (
	listed = regexp.MustCompile(`(?m)^ *([0-9a-f]+):\t([0-9a-f]+)( [0-9a-f]{4})? *\t([a-z][\w.]*)`)
	isCall = regexp.MustCompile(`^blx?(eq|ne|cs|cc|mi|pl|hi|ls|ge|lt|gt|le)?$`)
)

// readSample has objdump tell code from data and ARM from Thumb, by the mapping symbols of the debug file.
func readSample(t testing.TB, path, debugPath string) *sample {
	file := openELF(t, path)
	s := &sample{code: Code{uint32(file.Section(".text").Addr), contents(t, file, ".text")}}
	entries, err := frame.Parse(contents(t, openELF(t, debugPath), ".debug_frame"), binary.LittleEndian, 0, 4, 0)
	testenv.Must(t, err)
	s.entries = frame.FrameDescriptionEntries{}.Append(entries)

	whole := filepath.Join(t.TempDir(), "whole")
	text := filepath.Join(t.TempDir(), "text")
	testenv.Must(t, os.WriteFile(text, s.code.Bytes, 0o600))
	testenv.Must(t, exec.Command(armguest.ARMHF.Tool(t, "objcopy"), "--set-section-flags", ".text=contents,alloc,load,readonly,code", "--update-section", ".text="+text, debugPath, whole).Run())
	listing, err := exec.Command(armguest.ARMHF.Tool(t, "objdump"), "-d", "-j", ".text", whole).Output()
	testenv.Must(t, err)
	for _, line := range listed.FindAllStringSubmatch(string(listing), -1) {
		addr, _ := strconv.ParseUint(line[1], 16, 32)
		at := Point{PC: uint32(addr), Thumb: len(line[2]) == 4}
		if line[4] != "nop" && line[4] != "nop.w" {
			s.stops = append(s.stops, at)
		}
		if isCall.MatchString(line[4]) {
			s.calls = append(s.calls, Point{at.PC + uint32(len(line[2])+len(line[3]))/2, at.Thumb, true})
		}
	}
	return s
}

// frameAt returns the frame that the compiler describes at a point, and the start of its function.
func (s *sample) frameAt(at Point) (f Frame, start uint32, ok bool) {
	pc := uint64(at.PC)
	if at.Called {
		pc--
	}
	entry, err := s.entries.FDEForPC(pc)
	if err != nil {
		return f, 0, false
	}
	row, err := entry.EstablishFrame(pc)
	if err != nil {
		return f, 0, false
	}
	f = Frame{Base: int(row.CFA.Reg), Offset: int32(row.CFA.Offset), Return: LR}
	for r := range PC {
		if rule := row.Regs[uint64(r)]; rule.Rule == frame.RuleOffset && isPreserved(r) {
			f.Saved[r] = int32(rule.Offset)
		}
	}
	return f, uint32(entry.Begin()), true
}

type tally struct{ right, unknown, wrong int }

func (n tally) total() int { return n.right + n.unknown + n.wrong }

func (n tally) String() string {
	return fmt.Sprintf("%d of %d agree (%.2f%%), %d are unknown and %d differ", n.right, n.total(), 100*float64(n.right)/float64(n.total()), n.unknown, n.wrong)
}

// compare demands the same base and offset, and at a call the same slots for all preserved registers.
// Elsewhere a register may be both in its slot and in itself.
func (s *sample) compare(t *testing.T, points []Point, withSymbols bool) (n tally) {
	for _, at := range points {
		want, start, ok := s.frameAt(at)
		if !ok {
			continue
		}
		if !withSymbols {
			start = 0
		}
		switch got, known := s.code.Analyze(at, start); {
		case !known:
			n.unknown++
		case got == want, !at.Called && got.Base == want.Base && got.Offset == want.Offset:
			n.right++
		default:
			n.wrong++
			t.Logf("at %#x got %v, want %v", at.PC, got, want)
		}
	}
	return n
}

func TestAgreesWithLibc(t *testing.T) {
	path := armguest.File(t, "armhf/root/lib/arm-linux-gnueabihf/libc.so.6")
	const noteHeader = 16
	id := contents(t, openELF(t, path), ".note.gnu.build-id")[noteHeader:]
	libc := readSample(t, path, armguest.File(t, fmt.Sprintf("armhf/debug/.build-id/%x/%x.debug", id[:1], id[1:])))
	for name, withSymbols := range map[string]bool{"with symbols": true, "stripped": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := libc.compare(t, libc.calls, withSymbols)
			t.Log(n)
			if n.total() < 10_000 || 100*n.right < 97*n.total() || n.wrong > n.unknown {
				t.Error("want 97% to agree, and most of the rest unknown")
			}
		})
	}
	for _, at := range libc.calls {
		if !libc.code.FollowsCall(at) {
			t.Errorf("%#x is not seen to follow a call", at.PC)
		}
	}
}

// A breakpoint or a signal stops a thread anywhere, as in a prologue, an epilogue or a function that has neither.
func TestAgreesWithCompiler(t *testing.T) {
	for _, flags := range []string{"-O0", "-O2", "-Os", "-O0 -marm", "-O2 -marm", "-O2 -mtune=cortex-a15", "-O2 -marm -mtune=cortex-a15"} {
		t.Run(flags, func(t *testing.T) {
			program := armguest.ARMHF.Compile(t, "testdata/frames.c", append(strings.Fields(flags), "-fstack-protector-strong")...)
			s := readSample(t, program, program)
			if n := s.compare(t, s.calls, false); n.right < 15 || n.right < n.total() {
				t.Errorf("at calls, %v", n)
			}
			if n := s.compare(t, s.stops, false); 100*n.right < 97*n.total() {
				t.Errorf("at all instructions, %v", n)
			}
		})
	}
}
