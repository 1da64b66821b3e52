package amd64

import (
	"bytes"
	"encoding/binary"
	"encoding/xml"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/arch"
)

// The offsets that CPUID gives on two CPUs with AVX-512.
var layouts = map[string][4]int{"Intel": {1088, 1152, 1664, 2688}, "AMD": {832, 896, 1408, 2432}}

func withAVX512(offsets [4]int) (xsaveLayout, arch.ExtraRegisters) {
	layout := legacyLayout()
	layout[avxState], layout[opmaskState], layout[zmmHi256State] = extent{576, 256}, extent{offsets[0], 64}, extent{offsets[1], 512}
	layout[hi16ZMMState], layout[pkruState] = extent{offsets[2], 1024}, extent{offsets[3], 8}
	return layout, make(arch.ExtraRegisters, offsets[3]+8)
}

func TestRegistersLandWhereTheCPUKeepsThem(t *testing.T) {
	for cpu, offsets := range layouts {
		for name, want := range map[string]int{
			"st1": 48, "xmm1": 176, "ymm1h": 592, "k1": offsets[0] + 8, "zmm1h": offsets[1] + 32,
			"xmm17": offsets[2] + 64, "ymm17h": offsets[2] + 80, "zmm17h": offsets[2] + 96, "pkru": offsets[3],
		} {
			layout, state := withAVX512(offsets)
			d := long.describe(layout)
			value := bytes.Repeat([]byte{0xab}, d.Size(d.Number(name)))
			if err := d.Write([]int{d.Number(name)}, value, new(arch.Registers), state); err != nil {
				t.Fatal(err)
			}
			if got := bytes.Index(state, value); got != want || state[xstateBVOffset]|state[xstateBVOffset+1] == 0 {
				t.Errorf("%s on %s is at %d, want %d and marked as used", name, cpu, got, want)
			}
		}
	}
}

func TestNoTwoRegistersOverlap(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, m := range []*mode{&long, &compat} {
		layout, state := withAVX512(layouts["AMD"])
		d, regs := m.describe(layout), new(arch.Registers)
		numbers := slices.DeleteFunc(slices.Clone(d.All), func(n int) bool { return d.Number("fctrl") <= n && n <= d.Number("fop") })
		values := make([]byte, d.Size(numbers...))
		_, _ = random.Read(values)
		if err := d.Write(numbers, values, regs, state); err != nil {
			t.Fatal(err)
		}
		if got, err := d.Read(numbers, regs, state); !bytes.Equal(got, values) {
			t.Errorf("%s: what was written does not come back (%v)", m.architecture, err)
		}
		var parsed struct {
			Registers []struct{} `xml:"feature>reg"`
		}
		if err := xml.Unmarshal([]byte(d.TargetXML(true)), &parsed); len(parsed.Registers) != len(d.All) {
			t.Errorf("%s: the XML has %d of %d registers (%v)", m.architecture, len(parsed.Registers), len(d.All), err)
		}
	}
}

func TestUnusedComponentsReadAsInitial(t *testing.T) {
	layout, state := withAVX512(layouts["Intel"])
	copy(state, bytes.Repeat([]byte{0xff}, xstateBVOffset))
	d := long.describe(layout)
	for name, want := range map[string]uint64{"xmm3": 0, "st0": 0, "fctrl": 0x37f, "ftag": 0xffff} {
		if got, err := d.Read([]int{d.Number(name)}, nil, state); err != nil || arch.Word(got) != want {
			t.Errorf("%s is %x (%v), want %#x", name, got, err, want)
		}
	}
}

func TestTagWordFollowsTheStack(t *testing.T) {
	state := make(arch.ExtraRegisters, xstateBVOffset)
	binary.LittleEndian.PutUint16(state[fswOffset:], 6<<11)            // after fldz and fld1
	copy(state[stOffset:], "\x00\x00\x00\x00\x00\x00\x00\x80\xff\x3f") // 1.0
	state[ftwOffset] = 0xc0
	if word := fullTagWord(state); word != 0x4fff || abridgeTagWord(word) != 0xc0 {
		t.Errorf("the tag word is %#x, want 0x4fff", word)
	}
}

func TestRestartCodesKeepTheirSignIn32Bits(t *testing.T) {
	d, regs := Compat.Describe(), new(arch.Registers)
	if err := d.Write([]int{d.Number("orig_eax")}, []byte{0xff, 0xff, 0xff, 0xff}, regs, nil); err != nil || regs.OrigRax != arch.NoSyscall {
		t.Errorf("orig_rax is %#x (%v)", regs.OrigRax, err)
	}
}
