//go:build amd64

package record

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// restoreX87Pointer puts the address of the last x87 instruction in an environment that has just been
// stored, if the exit to the stub made the processor forget it. It returns the most that was stored.
func (e *executor) restoreX87Pointer(inst *codecache.Instruction, before *arch.Registers) arch.Range {
	const stackSize = 80
	width := uint64(4) // of each of the environment's seven fields, of which the address is the fourth
	if inst.OperandSize && inst.Rex&x86.RexW == 0 {
		width = 2
	}
	environment := inst.Address(before)
	pointer := environment + arch.Addr(3*width)
	if e.Word(pointer)&(1<<(8*width)-1) == 0 {
		last := binary.LittleEndian.AppendUint32(nil, e.Cache.LastX87())
		_ = e.Memory.Write(pointer, last[:width]) // else it stays forgotten
	}
	return arch.Span(environment, 7*width+stackSize)
}
