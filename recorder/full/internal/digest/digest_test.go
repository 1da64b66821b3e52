//go:build amd64

package digest

import (
	"bytes"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

func FuzzDigest(f *testing.F) {
	var d Digest
	d.Skip(arch.Span(0x3000, 1))
	d.AddPage(0x2000, bytes.Repeat([]byte{7}, amd64.PageSize))
	d.AddPage(0x1000, make([]byte, amd64.PageSize))
	d.AddThread(5, new(processor()).Adopt(nil, new(amd64.Processor)))
	whole := d.Encode()
	if decoded, err := Decode(whole); err != nil || !bytes.Equal(decoded.Encode(), whole) {
		f.Fatalf("a digest does not decode to itself: %v", err)
	}
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Add(bytes.Repeat([]byte{0xff}, 64))
	f.Fuzz(func(t *testing.T, data []byte) {
		if decoded, err := Decode(data); err == nil && len(decoded.Encode()) > len(data) {
			t.Error("a digest grows by being decoded")
		}
	})
}

// XSAVE may mark a component in its initial state as unused or not, and then leave anything in its bytes.
func TestEqualRegistersHaveEqualSums(t *testing.T) {
	const inUseAt, xmmAt, lastInstructionAt = 512, 160, 8
	initial := new(processor()).Adopt(nil, new(amd64.Processor))
	if len(initial) == inUseAt {
		t.Skip("this processor has no XSAVE")
	}
	want := threadOf(1, initial)
	if want != (Thread{ID: 1}) {
		t.Errorf("the initial state has the sums %x, which a processor that lacks a group would not", want.Sums)
	}
	for name, c := range map[string]struct {
		inUse byte
		set   int
		same  bool
	}{
		"unused bytes": {0, xmmAt, true}, "x87's last instruction": {0xff, lastInstructionAt, true},
		"xmm0": {0xff, xmmAt, false}, "st0": {0xff, 32, false}, "mxcsr": {0, 24, false},
	} {
		state := bytes.Clone(initial)
		state[inUseAt] = c.inUse
		state[c.set] ^= 1
		if group := want.Compare(state); (group == "") != c.same {
			t.Errorf("%s: the difference is in %q", name, group)
		}
	}
}

func TestWrongByteIsFoundAmongSeveralPages(t *testing.T) {
	var right, wrong, residue pages.Page
	copy(right[100:], "ab\x00cd")
	copy(residue[100:], "ab\x00cd")
	copy(residue[7:], "of a second page")
	copy(residue[4000:], "of a third")
	if offset, ok := mend(wrong, sum(right[:]), partsOf(residue)); !ok || offset != 100 {
		t.Errorf("got %d, %v", offset, ok)
	}
	residue[101] ^= 1
	if offset, ok := mend(wrong, sum(right[:]), partsOf(residue)); ok {
		t.Errorf("differences that overlap give %d", offset)
	}
}
