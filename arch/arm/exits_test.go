package arm_test

import (
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/arm"
	"github.com/backstep-dev/backstep/decode/a32"
)

// memory is halfwords from address 0x100 on.
type memory []uint16

func (m memory) Read(addr arch.Addr, buffer []byte) error {
	data, _ := binary.Append(make([]byte, 0x100), binary.LittleEndian, []uint16(m))
	if copy(buffer, data[min(int(addr), len(data)):]) < len(buffer) {
		return io.EOF
	}
	return nil
}

func TestSuccessors(t *testing.T) {
	const thumb, zero, lastIfEqual = a32.ThumbFlag, 1 << 30, 2 << 10
	for _, c := range []struct {
		name string
		cpsr uint32
		code memory
		want []arch.Addr
	}{
		{"beq, taken", thumb | zero, memory{0xd004}, []arch.Addr{0x10d}},
		{"beq, not taken", thumb, memory{0xd004}, []arch.Addr{0x103}},
		{"cbnz r0", thumb, memory{0xb920}, []arch.Addr{0x10d}},
		{"tbb [pc, r0]", thumb, memory{0xe8df, 0xf000, 0x0902}, []arch.Addr{0x117}},
		{"blx to ARM", thumb, memory{0xf000, 0xe802}, []arch.Addr{0x108}},
		{"pop {r4, pc}", thumb, memory{0xbd10, 0, 0, 0, 0x2000, 0}, []arch.Addr{0x2000}},
		{"ite", thumb, memory{0xbf0c, 0xf100, 0x0001, 0x2001}, []arch.Addr{0x103, 0x107, 0x109}},
		{"bxeq lr, skipped", thumb | lastIfEqual, memory{0x4770}, []arch.Addr{0x103}},
		{"bxeq lr", thumb | lastIfEqual | zero, memory{0x4770}, []arch.Addr{0x501}},
		{"add pc, pc, r0, lsl #2", 0, memory{0xf100, 0xe08f}, []arch.Addr{0x10c}},
		{"ldr pc, [sp], #4", 0, memory{0xf004, 0xe49d, 0x3001, 0}, []arch.Addr{0x3001}},
		{"bx r1, to a helper of the kernel's", 0, memory{0xff11, 0xe12f}, []arch.Addr{0x501}},
	} {
		state := a32.State{R: [16]uint32{0: 1, 1: 0xffff0fe0, a32.SP: 0x104, a32.LR: 0x501, a32.PC: 0x100}, CPSR: c.cpsr}
		if got := arm.Successors(&state, c.code); !slices.Equal(got, c.want) {
			t.Errorf("%s leads to %v, want %v", c.name, got, c.want)
		}
	}
}

func TestAtomicSequence(t *testing.T) {
	// ldrex r2, [r0]; cmp r2, r1; bne out; strex r3, r4, [r0]; cmp r3, #0; bne again; nop; out: bx lr
	code := memory{0xe850, 0x2f00, 0x428a, 0xd104, 0xe840, 0x4300, 0x2b00, 0xd1f7, 0xbf00, 0x4770}
	for pc, want := range map[arch.Addr][]arch.Addr{0x101: {0x10d, 0x113}, 0x105: {0x111, 0x113}, 0x10d: nil} {
		if got := arm.ABI.PlanSequence(pc, code).Successors; !slices.Equal(got, want) {
			t.Errorf("a step at %v ends at %v, want %v", pc, got, want)
		}
	}
}
