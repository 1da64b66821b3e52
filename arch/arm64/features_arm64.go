package arm64

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// The names of features, registers and types here are those that the GDB manual requires under "AArch64 Features".

// HasSVE and HasPointerAuthentication describe this processor.
var HasSVE, HasPointerAuthentication = hasCapability(22), hasCapability(30)

func hasCapability(bit int) bool {
	const atHWCap = 16
	vector, _ := unix.Auxv() // without it there is none
	return slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == atHWCap && entry[1]>>bit&1 != 0 })
}

// ownVectorLength is in bytes. Every program starts with the same.
func ownVectorLength() int

var cpsrBits = []string{0: "SP", 4: "nRW", 6: "F", "I", "A", "D", 12: "SSBS", 20: "IL", "SS", "PAN", "UAO", "DIT", "TCO", 28: "V", "C", "Z", "N"}

func feature(name, types string, registers ...arch.Register) arch.Feature {
	return arch.Feature{Name: "org.gnu.gdb.aarch64." + name, Types: types, Registers: registers}
}

func word(name, kind string, general func(*arch.Registers) *uint64) arch.Register {
	return arch.Register{Name: name, Type: kind, Size: 8, General: general}
}

func describe() *arch.Description {
	var core []arch.Register
	for n, name := range ABI.Names[:ABI.SP] {
		core = append(core, word(name, "int", func(r *arch.Registers) *uint64 { return &r.X[n] }))
	}
	core = append(core,
		word("sp", "data_ptr", func(r *arch.Registers) *uint64 { return &r.Sp }),
		word("pc", "code_ptr", func(r *arch.Registers) *uint64 { return &r.Pc }),
		arch.Register{Name: "cpsr", Type: "cpsr_flags", Size: 4, General: func(r *arch.Registers) *uint64 { return &r.Pstate }})
	basic := []arch.Feature{feature("core", arch.FlagsXML("cpsr_flags", cpsrBits), core...)}
	var extended []arch.Feature
	if HasSVE {
		extended = append(extended, sveFeature(ownVectorLength()))
	} else {
		basic = append(basic, fpuFeature())
	}
	if HasPointerAuthentication {
		extended = append(extended, feature("pauth", "",
			word("pauth_dmask", "int", func(r *arch.Registers) *uint64 { return &r.DataMask }),
			word("pauth_cmask", "int", func(r *arch.Registers) *uint64 { return &r.CodeMask })))
	}
	extended = append(extended, feature("tls", "", word("tpidr", "data_ptr", (*arch.Registers).ThreadRegister)))
	d := arch.NewDescription(ABI, "aarch64", "aarch64-unknown-linux-gnu", basic, extended)
	d.StepsAfterWatchpoint = true
	return d
}

var controls = []arch.Register{
	{Name: "fpsr", Type: "int", Group: "float", Size: 4, Vector: arch.Extent{Offset: fpsrOffset, Size: 4}},
	{Name: "fpcr", Type: "int", Group: "float", Size: 4, Vector: arch.Extent{Offset: fpsrOffset + 4, Size: 4}},
}

func fpuFeature() arch.Feature {
	var registers []arch.Register
	for n := range 32 {
		place := arch.Extent{Offset: n * quadword, Size: quadword}
		registers = append(registers, arch.Register{Name: fmt.Sprint("v", n), Type: "aarch64v", Size: quadword, Vector: place})
	}
	return feature("fpu", vectorXML("aarch64v", "vn", quadword), append(registers, controls...)...)
}

func sveFeature(length int) arch.Feature {
	var registers []arch.Register
	for n := range 32 {
		registers = append(registers, arch.Register{Name: fmt.Sprint("z", n), Type: "svev", Size: length, Vector: sveField(n)})
	}
	registers = append(registers, controls...)
	for n := range 16 {
		registers = append(registers, arch.Register{Name: fmt.Sprint("p", n), Type: "svep", Size: length / 8, Vector: sveField(32 + n)})
	}
	registers = append(registers,
		arch.Register{Name: "ffr", Type: "svep", Size: length / 8, Vector: sveField(48)},
		arch.Register{Name: "vg", Type: "int", Size: 8, Vector: granules(length / 8)})
	predicate := fmt.Sprintf(`<vector id="svep" type="uint8" count="%d"/>`, length/8)
	return feature("sve", vectorXML("svev", "svevn", length)+predicate, registers...)
}

// granules is the described length of a vector, in doublewords. It cannot be changed.
type granules uint8

func (g granules) Read(value []byte, _ arch.ExtraRegisters) bool {
	clear(value)
	value[0] = byte(g)
	return true
}

func (granules) Write([]byte, arch.ExtraRegisters) {}

// vectorXML defines the union of the ways to split a vector of size bytes.
func vectorXML(id, prefix string, size int) string {
	var types, widths string
	for _, lane := range []struct {
		letter, float string
		size          int
	}{{"q", "", 16}, {"d", "ieee_double", 8}, {"s", "ieee_single", 4}, {"h", "ieee_half", 2}, {"b", "", 1}} {
		var fields string
		for _, view := range [][2]string{{"f", lane.float}, {"u", fmt.Sprint("uint", 8*lane.size)}, {"s", fmt.Sprint("int", 8*lane.size)}} {
			if name, kind := view[0], view[1]; kind != "" {
				types += fmt.Sprintf(`<vector id="%s" type="%s" count="%d"/>`, prefix+lane.letter+name, kind, size/lane.size)
				fields += fmt.Sprintf(`<field name="%s" type="%s"/>`, name, prefix+lane.letter+name)
			}
		}
		types += fmt.Sprintf(`<union id="%s">%s</union>`, prefix+lane.letter, fields)
		widths += fmt.Sprintf(`<field name="%s" type="%s"/>`, lane.letter, prefix+lane.letter)
	}
	return fmt.Sprintf(`%s<union id="%s">%s</union>`, types, id, widths)
}
