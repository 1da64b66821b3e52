package arch

import (
	"fmt"
	"slices"
	"strings"
)

// The names of features, registers and types here are those that the GDB manual
// requires under "i386 Features".

// mode is what differs between 64-bit and 32-bit processes.
type mode struct {
	architecture, triple string
	pointerSize          int
	// prefix begins the names of the registers that both modes have.
	prefix string
	// general lists the general registers in GDB's order, by the numbers that instructions use.
	general []int
	vectors int
}

var (
	amd64 = mode{"i386:x86-64", "x86_64-pc-linux-gnu", 8, "r", []int{0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15}, 16}
	i386  = mode{"i386", "i386-pc-linux-gnu", 4, "e", []int{0, 1, 2, 3, 4, 5, 6, 7}, 8}
)

type feature struct {
	name      string
	types     string
	registers []register
}

func describe(m *mode, layout xsaveLayout) *Description {
	d := &Description{Triple: m.triple, PointerSize: m.pointerSize, layout: layout}
	basic := m.basicFeatures()
	features := slices.Concat(basic, m.extendedFeatures(&layout))
	for i, f := range features {
		for _, r := range f.registers {
			d.All = append(d.All, len(d.registers))
			d.registers = append(d.registers, r)
		}
		if i < len(basic) {
			d.Basic = slices.Clip(d.All)
		}
	}
	for _, name := range []string{"bp", "sp", "ip"} {
		d.PC = slices.IndexFunc(d.registers, func(r register) bool { return r.name == m.prefix+name })
		d.Expedited = append(d.Expedited, d.PC)
	}
	d.xml, d.basicXML = targetXML(m.architecture, features), targetXML(m.architecture, basic)
	return d
}

func (m *mode) basicFeatures() []feature {
	mxcsr := register{name: "mxcsr", kind: "i386_mxcsr", group: "vector", size: 4, component: sseState, stored: extent{mxcsrOffset, 4}}
	origAx := m.word("orig_"+m.prefix+"ax", "int", func(r *Registers) *uint64 { return &r.OrigRax })
	origAx.signed = true
	features := []feature{
		{"core", flagsXML("i386_eflags", eflagsBits), slices.Concat(m.generalRegisters(), m.x87Registers())},
		{"sse", vectorXML + flagsXML("i386_mxcsr", mxcsrBits),
			append(bank{"xmm%d", "vec128", 16, sseState, xmmOffset, 16}.registers(0, m.vectors), mxcsr)},
		{"linux", "", []register{origAx}},
	}
	if m == &amd64 {
		features = append(features, feature{"segments", "", []register{
			m.word("fs_base", "int", func(r *Registers) *uint64 { return &r.FsBase }),
			m.word("gs_base", "int", func(r *Registers) *uint64 { return &r.GsBase }),
		}})
	}
	return features
}

func (m *mode) extendedFeatures(layout *xsaveLayout) (features []feature) {
	// part takes size bytes, at offset, from each stride bytes of a component.
	part := func(name, kind string, c component, offset, size, stride int) bank {
		return bank{name, kind, size, c, layout[c].offset + offset, stride}
	}
	if layout.has(avxState) {
		features = append(features, feature{"avx", "", part("ymm%dh", "uint128", avxState, 0, 16, 16).registers(0, m.vectors)})
	}
	if layout.has(opmaskState) && layout.has(zmmHi256State) && layout.has(hi16ZMMState) {
		upper := m.vectors / 16 * 16 // 32-bit code has no zmm16 to zmm31
		features = append(features, feature{"avx512", vectorXML + `<vector id="v2ui128" type="uint128" count="2"/>`, slices.Concat(
			part("xmm%d", "vec128", hi16ZMMState, 0, 16, 64).registers(16, upper),
			part("ymm%dh", "uint128", hi16ZMMState, 16, 16, 64).registers(16, upper),
			part("k%d", "uint64", opmaskState, 0, 8, 8).registers(0, 8),
			part("zmm%dh", "v2ui128", zmmHi256State, 0, 32, 32).registers(0, m.vectors),
			part("zmm%dh", "v2ui128", hi16ZMMState, 32, 32, 64).registers(16, upper),
		)})
	}
	if layout.has(pkruState) {
		features = append(features, feature{"pkeys", "", []register{
			{name: "pkru", kind: "uint32", size: 4, component: pkruState, stored: extent{layout[pkruState].offset, 4}},
		}})
	}
	return features
}

func (m *mode) word(name, kind string, field func(*Registers) *uint64) register {
	return register{name: name, kind: kind, size: m.pointerSize, general: field}
}

func (m *mode) generalRegisters() (registers []register) {
	names := strings.Fields("ax cx dx bx sp bp si di 8 9 10 11 12 13 14 15")
	for _, n := range m.general {
		r := m.word(m.prefix+names[n], fmt.Sprint("int", 8*m.pointerSize), func(r *Registers) *uint64 { return r.General(n) })
		switch names[n] {
		case "ax":
			r.signed = true
		case "sp", "bp":
			r.kind = "data_ptr"
		}
		registers = append(registers, r)
	}
	return append(registers,
		m.word(m.prefix+"ip", "code_ptr", func(r *Registers) *uint64 { return &r.Rip }),
		i386.word("eflags", "i386_eflags", func(r *Registers) *uint64 { return &r.Eflags }),
		i386.word("cs", "int32", func(r *Registers) *uint64 { return &r.Cs }),
		i386.word("ss", "int32", func(r *Registers) *uint64 { return &r.Ss }),
		i386.word("ds", "int32", func(r *Registers) *uint64 { return &r.Ds }),
		i386.word("es", "int32", func(r *Registers) *uint64 { return &r.Es }),
		i386.word("fs", "int32", func(r *Registers) *uint64 { return &r.Fs }),
		i386.word("gs", "int32", func(r *Registers) *uint64 { return &r.Gs }),
	)
}

func (m *mode) x87Registers() []register {
	control := func(name string, offset, size int) register {
		return register{name: name, kind: "int", group: "float", size: 4, component: x87State, stored: extent{offset, size}}
	}
	segmentSize := m.pointerSize / 2 // in 64-bit mode, the upper half of an address
	return append(bank{"st%d", "i387_ext", 10, x87State, stOffset, 16}.registers(0, 8),
		control("fctrl", fcwOffset, 2), control("fstat", fswOffset, 2), control("ftag", ftwOffset, 1),
		control("fiseg", fipOffset+4, segmentSize), control("fioff", fipOffset, 4),
		control("foseg", fdpOffset+4, segmentSize), control("fooff", fdpOffset, 4),
		control("fop", fopOffset, 2))
}

// bank is a row of like registers in an XState.
type bank struct {
	name, kind     string
	size           int
	component      component
	offset, stride int
}

func (b bank) registers(first, count int) (registers []register) {
	for i := range count {
		registers = append(registers, register{
			name: fmt.Sprintf(b.name, first+i), kind: b.kind, size: b.size,
			component: b.component, stored: extent{b.offset + i*b.stride, b.size},
		})
	}
	return registers
}
