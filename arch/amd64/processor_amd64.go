package amd64

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Processor is what a program's instructions can depend on.
type Processor struct {
	Vendor, Model string
	// Features are named as in /proc/cpuinfo.
	Features []string
	// Components are those of a set of ExtraRegisters beyond x87 and SSE.
	Components []Component
}

// Component is where a state component lies in a set of ExtraRegisters.
type Component struct{ Number, Offset, Size int }

// MaxComponent is the highest Number.
const MaxComponent = 31

// featureWords name bits of cpuid's results. Each needs the state components in state to be enabled.
var featureWords = []struct {
	leaf, subleaf uint32
	register      int // eax, ebx, ecx or edx
	state         uint32
	names         map[int]string
}{
	{1, 0, 2, 0, map[int]string{
		0: "pni", 1: "pclmulqdq", 9: "ssse3", 13: "cx16", 19: "sse4_1", 20: "sse4_2", 22: "movbe", 23: "popcnt", 25: "aes", 27: "xsave",
	}},
	{1, 0, 2, avxStates, map[int]string{12: "fma", 28: "avx", 29: "f16c"}},
	{7, 0, 1, 0, map[int]string{0: "fsgsbase", 3: "bmi1", 8: "bmi2", 19: "adx", 23: "clflushopt", 24: "clwb", 29: "sha_ni"}},
	{7, 0, 1, avxStates, map[int]string{5: "avx2"}},
	{7, 0, 1, avx512States, map[int]string{16: "avx512f", 17: "avx512dq", 21: "avx512ifma", 28: "avx512cd", 30: "avx512bw", 31: "avx512vl"}},
	{7, 0, 2, 0, map[int]string{4: "ospke", 8: "gfni", 27: "movdiri", 28: "movdir64b"}},
	{7, 0, 2, avxStates, map[int]string{9: "vaes", 10: "vpclmulqdq"}},
	{7, 0, 2, avx512States, map[int]string{1: "avx512vbmi", 6: "avx512_vbmi2", 11: "avx512_vnni", 12: "avx512_bitalg", 14: "avx512_vpopcntdq"}},
	{7, 0, 3, 0, map[int]string{14: "serialize", 24: "amx_tile"}},
	{7, 0, 3, avx512States, map[int]string{8: "avx512_vp2intersect", 23: "avx512_fp16"}},
	{7, 1, 0, avxStates, map[int]string{4: "avx_vnni"}},
	{7, 1, 0, avx512States, map[int]string{5: "avx512_bf16"}},
	{0xd, 1, 0, 0, map[int]string{1: "xsavec"}},
	{0x8000_0001, 0, 2, 0, map[int]string{0: "lahf_lm", 5: "abm", 6: "sse4a", 11: "xop", 16: "fma4", 21: "tbm"}},
}

const (
	avxStates    = 1 << avxState
	avx512States = 1<<opmaskState | 1<<zmmHi256State | 1<<hi16ZMMState
)

// askCPU returns zeros for a leaf that the processor does not have.
func askCPU(leaf, subleaf uint32) (words [4]uint32) {
	if last, _, _, _ := cpuid(leaf&0x8000_0000, 0); leaf <= last {
		words[0], words[1], words[2], words[3] = cpuid(leaf, subleaf)
	}
	return words
}

func textOf(words ...uint32) string {
	text, _ := binary.Append(nil, binary.LittleEndian, words) // of a fixed size
	return strings.Trim(string(text), " \x00")
}

// Vendor names the maker of the processor that we run on.
func Vendor() string {
	_, ebx, ecx, edx := cpuid(0, 0)
	return textOf(ebx, edx, ecx)
}

// ThisProcessor describes the one that we run on.
func ThisProcessor() Processor {
	const osxsave, xsaveLeaf, modelLeaf = 1 << 27, 0xd, 0x8000_0002
	var enabled uint32
	first, second, third := askCPU(modelLeaf, 0), askCPU(modelLeaf+1, 0), askCPU(modelLeaf+2, 0)
	p := Processor{Vendor: Vendor(), Model: textOf(slices.Concat(first[:], second[:], third[:])...)}
	if askCPU(1, 0)[2]&osxsave != 0 {
		enabled = xcr0()
	}
	for _, word := range featureWords {
		bits := askCPU(word.leaf, word.subleaf)[word.register]
		for bit, name := range word.names {
			if bits>>bit&1 != 0 && enabled&word.state == word.state {
				p.Features = append(p.Features, name)
			}
		}
	}
	slices.Sort(p.Features)
	for n := int(avxState); n <= MaxComponent; n++ {
		if enabled>>n&1 != 0 {
			place := askCPU(xsaveLeaf, uint32(n))
			p.Components = append(p.Components, Component{n, int(place[1]), int(place[0])})
		}
	}
	return p
}

// Lacks returns those of another processor's features that p does not have.
func (p *Processor) Lacks(other *Processor) []string {
	return slices.DeleteFunc(slices.Clone(other.Features), func(name string) bool { return slices.Contains(p.Features, name) })
}

// Adopt returns the ExtraRegisters of another processor in p's layout, less the components that p
// does not have. What state is too short to hold has its initial value.
func (p *Processor) Adopt(state arch.ExtraRegisters, from *Processor) arch.ExtraRegisters {
	const legacySize, headerSize, softwareOffset, initialControlWord, initialMXCSR = 512, 64, 464, 0x37f, 0x1f80
	size := legacySize
	if slices.Contains(p.Features, "xsave") {
		size += headerSize
	}
	for _, c := range p.Components {
		size = max(size, c.Offset+c.Size)
	}
	own := make(arch.ExtraRegisters, size)
	binary.LittleEndian.PutUint16(own[fcwOffset:], initialControlWord)
	binary.LittleEndian.PutUint32(own[mxcsrOffset:], initialMXCSR)
	copy(own[:softwareOffset], state)
	used, kept := uint64(1<<x87State|1<<sseState), uint64(1<<x87State|1<<sseState)
	if len(state) >= legacySize+headerSize {
		used = binary.LittleEndian.Uint64(state[xstateBVOffset:])
	}
	for _, c := range p.Components {
		for _, theirs := range from.Components {
			if theirs.Number == c.Number && theirs.Offset+theirs.Size <= len(state) {
				copy(own[c.Offset:][:c.Size], state[theirs.Offset:][:theirs.Size])
				kept |= 1 << c.Number
			}
		}
	}
	if size > legacySize {
		binary.LittleEndian.PutUint64(own[xstateBVOffset:], used&kept)
	}
	return own
}
