//go:build amd64

package record

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/arch"
)

// restoreX87Pointer puts the address of the last x87 instruction in an environment that has just been
// stored, if the exit to the stub made the processor forget it. It returns the most that was stored.
func (e *executor) restoreX87Pointer(environment arch.Addr) arch.Range {
	const pointerAt, savedSize = 12, 108
	if uint32(e.Word(environment+pointerAt)) == 0 {
		_ = e.Memory.Write(environment+pointerAt, binary.LittleEndian.AppendUint32(nil, e.Cache.LastX87())) // else it stays forgotten
	}
	return arch.Span(environment, savedSize)
}
