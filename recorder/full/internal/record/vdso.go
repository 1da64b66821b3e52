//go:build amd64

package record

import (
	"bytes"
	"debug/elf"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// vdsoGetrandom selects no Rule, since the stub must refuse the form that sets up its state.
const vdsoGetrandom = 500

var vdsoFunctions = map[string]int{
	"__vdso_clock_gettime": unix.SYS_CLOCK_GETTIME,
	"__vdso_clock_getres":  unix.SYS_CLOCK_GETRES,
	"__vdso_gettimeofday":  unix.SYS_GETTIMEOFDAY,
	"__vdso_time":          unix.SYS_TIME,
	"__vdso_getcpu":        unix.SYS_GETCPU,
	"__vdso_getrandom":     vdsoGetrandom,
}

// findVDSO describes the vDSO. If it cannot, each instruction there is logged, which is only slower.
func findVDSO(mappings []procfs.Mapping, memory *ptrace.Memory) codecache.VDSO {
	i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == "[vdso]" })
	if i < 0 {
		return codecache.VDSO{}
	}
	base, image := mappings[i].Start, make([]byte, mappings[i].Len())
	if _, err := memory.Read(base, image); err != nil {
		return codecache.VDSO{}
	}
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return codecache.VDSO{}
	}
	symbols, _ := file.DynamicSymbols() // none, then
	vdso := codecache.VDSO{Functions: map[arch.Addr]int{}}
	for _, symbol := range symbols {
		if number, ok := vdsoFunctions[symbol.Name]; ok && symbol.Value+symbol.Size <= uint64(len(image)) {
			vdso.Functions[base+arch.Addr(symbol.Value)] = number
			if offset, ok := firstReturn(image[symbol.Value:][:symbol.Size]); ok {
				vdso.Return = base + arch.Addr(symbol.Value) + offset
			}
		}
	}
	if vdso.Return == 0 {
		return codecache.VDSO{}
	}
	return vdso
}

func firstReturn(code []byte) (arch.Addr, bool) {
	for at := 0; ; {
		inst, err := x86.Decode(code[at:], x86.Mode64)
		if err != nil || inst.Flow == x86.Return {
			return arch.Addr(at), err == nil
		}
		at += inst.Len
	}
}
