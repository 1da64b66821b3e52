package amd64

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// The names of features, registers and types here are those that the GDB manual
// requires under "i386 Features".

// mode is what differs between 64-bit and 32-bit processes.
type mode struct {
	architecture, triple string
	abi                  *arch.ABI
	// prefix begins the names of the registers that both modes have.
	prefix string
	// general lists the general registers in GDB's order, by the numbers that instructions use.
	general []int
	vectors int
}

var (
	long   = mode{"i386:x86-64", "x86_64-pc-linux-gnu", ABI64, "r", []int{0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15}, 16}
	compat = mode{"i386", "i386-pc-linux-gnu", ABI32, "e", []int{0, 1, 2, 3, 4, 5, 6, 7}, 8}
)

func feature(name, types string, registers ...arch.Register) arch.Feature {
	return arch.Feature{Name: "org.gnu.gdb.i386." + name, Types: types, Registers: registers}
}

func (m *mode) describe(layout xsaveLayout) *arch.Description {
	return arch.NewDescription(m.abi, m.architecture, m.triple, m.basicFeatures(&layout), m.extendedFeatures(&layout))
}

func (m *mode) basicFeatures(layout *xsaveLayout) []arch.Feature {
	mxcsr := arch.Register{Name: "mxcsr", Type: "i386_mxcsr", Group: "vector", Size: 4, Vector: field{layout, sseState, extent{mxcsrOffset, 4}}}
	origAx := m.word("orig_"+m.prefix+"ax", "int", func(r *arch.Registers) *uint64 { return &r.OrigRax })
	origAx.Signed = true
	xmm := bank{"xmm%d", "vec128", field{layout, sseState, extent{xmmOffset, 16}}, 16}
	features := []arch.Feature{
		feature("core", arch.FlagsXML("i386_eflags", eflagsBits), slices.Concat(m.generalRegisters(), m.x87Registers(layout))...),
		feature("sse", vectorXML+arch.FlagsXML("i386_mxcsr", mxcsrBits), append(xmm.registers(0, m.vectors), mxcsr)...),
		feature("linux", "", origAx),
	}
	if m == &long {
		features = append(features, feature("segments", "",
			m.word("fs_base", "int", func(r *arch.Registers) *uint64 { return &r.FsBase }),
			m.word("gs_base", "int", func(r *arch.Registers) *uint64 { return &r.GsBase }),
		))
	}
	return features
}

func (m *mode) extendedFeatures(layout *xsaveLayout) (features []arch.Feature) {
	// part takes size bytes, at offset, from each stride bytes of a component.
	part := func(name, kind string, c component, offset, size, stride int) bank {
		return bank{name, kind, field{layout, c, extent{layout[c].offset + offset, size}}, stride}
	}
	if layout.has(avxState) {
		features = append(features, feature("avx", "", part("ymm%dh", "uint128", avxState, 0, 16, 16).registers(0, m.vectors)...))
	}
	if layout.has(opmaskState) && layout.has(zmmHi256State) && layout.has(hi16ZMMState) {
		upper := m.vectors / 16 * 16 // 32-bit code has no zmm16 to zmm31
		features = append(features, feature("avx512", vectorXML+`<vector id="v2ui128" type="uint128" count="2"/>`, slices.Concat(
			part("xmm%d", "vec128", hi16ZMMState, 0, 16, 64).registers(16, upper),
			part("ymm%dh", "uint128", hi16ZMMState, 16, 16, 64).registers(16, upper),
			part("k%d", "uint64", opmaskState, 0, 8, 8).registers(0, 8),
			part("zmm%dh", "v2ui128", zmmHi256State, 0, 32, 32).registers(0, m.vectors),
			part("zmm%dh", "v2ui128", hi16ZMMState, 32, 32, 64).registers(16, upper),
		)...))
	}
	if layout.has(pkruState) {
		pkru := field{layout, pkruState, extent{layout[pkruState].offset, 4}}
		features = append(features, feature("pkeys", "", arch.Register{Name: "pkru", Type: "uint32", Size: 4, Vector: pkru}))
	}
	return features
}

func (m *mode) word(name, kind string, general func(*arch.Registers) *uint64) arch.Register {
	return arch.Register{Name: name, Type: kind, Size: m.abi.WordSize, General: general}
}

func (m *mode) generalRegisters() (registers []arch.Register) {
	names := strings.Fields("ax cx dx bx sp bp si di 8 9 10 11 12 13 14 15")
	for _, n := range m.general {
		r := m.word(m.prefix+names[n], fmt.Sprint("int", 8*m.abi.WordSize), func(r *arch.Registers) *uint64 { return r.General(n) })
		switch names[n] {
		case "ax":
			r.Signed = true
		case "sp", "bp":
			r.Type = "data_ptr"
		}
		registers = append(registers, r)
	}
	return append(registers,
		m.word(m.prefix+"ip", "code_ptr", func(r *arch.Registers) *uint64 { return &r.Rip }),
		compat.word("eflags", "i386_eflags", func(r *arch.Registers) *uint64 { return &r.Eflags }),
		compat.word("cs", "int32", func(r *arch.Registers) *uint64 { return &r.Cs }),
		compat.word("ss", "int32", func(r *arch.Registers) *uint64 { return &r.Ss }),
		compat.word("ds", "int32", func(r *arch.Registers) *uint64 { return &r.Ds }),
		compat.word("es", "int32", func(r *arch.Registers) *uint64 { return &r.Es }),
		compat.word("fs", "int32", func(r *arch.Registers) *uint64 { return &r.Fs }),
		compat.word("gs", "int32", func(r *arch.Registers) *uint64 { return &r.Gs }),
	)
}

func (m *mode) x87Registers(layout *xsaveLayout) []arch.Register {
	control := func(name string, offset, size int) arch.Register {
		return arch.Register{Name: name, Type: "int", Group: "float", Size: 4, Vector: field{layout, x87State, extent{offset, size}}}
	}
	segmentSize := m.abi.WordSize / 2 // in 64-bit mode, the upper half of an address
	return append(bank{"st%d", "i387_ext", field{layout, x87State, extent{stOffset, 10}}, 16}.registers(0, 8),
		control("fctrl", fcwOffset, 2), control("fstat", fswOffset, 2), control("ftag", ftwOffset, 1),
		control("fiseg", fipOffset+4, segmentSize), control("fioff", fipOffset, 4),
		control("foseg", fdpOffset+4, segmentSize), control("fooff", fdpOffset, 4),
		control("fop", fopOffset, 2))
}

// bank is a row of like registers in a set of ExtraRegisters.
type bank struct {
	name, kind string
	first      field
	stride     int
}

func (b bank) registers(first, count int) (registers []arch.Register) {
	place := b.first
	for i := range count {
		registers = append(registers, arch.Register{Name: fmt.Sprintf(b.name, first+i), Type: b.kind, Size: place.size, Vector: place})
		place.offset += b.stride
	}
	return registers
}
