// Package pttest gives tests Intel PT traces whose truth is known, and other decoders' opinions of them.
package pttest

import (
	"errors"
	"iter"
	"os"
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/testenv"
)

func here(name string) string {
	return filepath.Join(Must(testenv.Root()), "test/pttest", name)
}

// Branches builds a small static program that has every kind of control flow.
func Branches(t testing.TB, flags ...string) string {
	return testenv.Compile(t, here("testdata/branches.c"), append(flags, "-static", "-nostdlib", "-fno-stack-protector", "-fcf-protection=none")...)
}

// Capture returns the path of one of the public captures from real processors that docs/intel-pt.md
// lists. They are not part of the project, so their absence is a skip even in CI.
func Capture(t testing.TB, name string) string {
	t.Helper()
	directory := os.Getenv("BACKSTEP_TEST_PT_CAPTURES")
	if directory == "" {
		directory = here("../../../shared/pt-captures")
	}
	path := filepath.Join(directory, name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("set BACKSTEP_TEST_PT_CAPTURES to the directory that holds %s", name)
	}
	return path
}

// Must returns a value that came without an error, and otherwise panics.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// WriteFile puts data in a new temporary file.
func WriteFile(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Image is the Code of mappings that do not overlap.
type Image []perfdata.Mapping

// Bytes returns the image of some code at an address.
func Bytes(addr arch.Addr, code string) *Image {
	return &Image{{Range: arch.Span(addr, uint64(len(code))), Code: []byte(code)}}
}

// ReadCode implements pt.Image.
func (im *Image) ReadCode(addr arch.Addr, code []byte) (int, error) {
	for _, m := range *im {
		if offset := uint64(addr - m.Start); offset < uint64(len(m.Code)) {
			return copy(code, m.Code[offset:]), nil
		}
	}
	return 0, errors.New("not in the image")
}

// Drain returns the addresses and the events that a decoder has left.
func Drain(decoder *pt.Decoder) (addrs []arch.Addr, events []*pt.Event) {
	for step := range decoder.Steps() {
		if step.Event != nil {
			events = append(events, step.Event)
			continue
		}
		for addr := range step.Block.Addrs() {
			addrs = append(addrs, addr)
		}
	}
	return addrs, events
}

// SameAddrs fails at the first difference.
func SameAddrs(t testing.TB, who string, got, want []arch.Addr) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: instruction %d is at %v, want %v", who, i, got[i], want[i])
		}
	}
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: %d instructions, want %d", who, len(got), len(want))
	}
}

// AtMost collects addresses up to a limit, since a decoder that has gone astray may never end.
func AtMost(limit int, addrs iter.Seq[arch.Addr]) (first []arch.Addr) {
	for addr := range addrs {
		first = append(first, addr)
		if len(first) == limit {
			break
		}
	}
	return first
}
