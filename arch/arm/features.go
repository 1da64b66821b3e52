//go:build arm || arm64

package arm

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/cpu"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a32"
)

// describe has the names that the GDB manual requires under "ARM Features".
func describe() *arch.Description {
	const prefix, fpscrOffset, armv8 = "org.gnu.gdb.arm.", 256, runtime.GOARCH == "arm64"
	core := arch.Feature{Name: prefix + "core"}
	for n, name := range ABI.Names {
		r := arch.Register{Name: name, Type: "uint32", Size: 4, General: func(r *arch.Registers) *uint64 { return r.ByDWARF()[n] }}
		switch n {
		case a32.SP:
			r.Type = "data_ptr"
		case a32.LR:
			r.Type = "int"
		case a32.PC:
			r.Type = "code_ptr"
		}
		core.Registers = append(core.Registers, r)
	}
	core.Registers = append(core.Registers,
		arch.Register{Name: "cpsr", Type: "int", Size: 4, General: func(r *arch.Registers) *uint64 { return &r.Pstate }})

	vfp, count := arch.Feature{Name: prefix + "vfp"}, 16
	if armv8 || cpu.ARM.HasVFPD32 {
		count = 32
	}
	for n := range count {
		vfp.Registers = append(vfp.Registers,
			arch.Register{Name: fmt.Sprint("d", n), Type: "ieee_double", Size: 8, Vector: arch.Extent{Offset: 8 * n, Size: 8}})
	}
	vfp.Registers = append(vfp.Registers,
		arch.Register{Name: "fpscr", Type: "int", Group: "float", Size: 4, Vector: arch.Extent{Offset: fpscrOffset, Size: 4}})
	extended := []arch.Feature{vfp}
	if armv8 || cpu.ARM.HasNEON {
		extended = append(extended, arch.Feature{Name: prefix + "neon"})
	}
	d := arch.NewDescription(ABI, "arm", "arm-unknown-linux-gnueabihf", []arch.Feature{core}, extended)
	d.Expedited = append(d.Expedited, d.Number("r7"), d.Number("lr"), d.Number("cpsr")) // for Thumb's frames
	d.StepsAfterWatchpoint = true
	return d
}
