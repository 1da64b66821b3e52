package unwind

import (
	"github.com/backstep-dev/backstep/arch"
)

const link64 = 30

// The kernel's trampoline is `mov x8, #139; svc #0`. In its frame x0 comes after a siginfo_t, some of a ucontext_t, and a fault's address.
const (
	loadRTSigreturn, supervisorCall64 = 0xd280_1168, 0xd400_0001
	registersInSignalFrame64          = 128 + 176 + 8
)

func (t *Text) word(addr arch.Addr) uint32 {
	start, code := t.Around(addr, 4)
	if offset := uint64(addr - start); offset < uint64(len(code)) {
		return uint32(arch.Word(code[offset:]))
	}
	return 0
}

// isCall64 knows bl, blr, and the forms of blr that authenticate.
func isCall64(word uint32) bool {
	return word&0xfc00_0000 == 0x9400_0000 || word&0xfeff_f000 == 0xd63f_0000
}

func (t *Text) row64(at Point) *Row {
	for start := at.PC; at.PC-start <= 8 && (start == at.PC || !at.Called); start -= 4 {
		if t.word(start) == loadRTSigreturn && t.word(start+4) == supervisorCall64 {
			return signalRow(t.abi, registersInSignalFrame64)
		}
	}
	if row := t.Row(at.Instruction()); row != nil {
		return row
	}
	if t.hasNoFrame(at) {
		return newRow(t.abi, t.abi.SP, 0, link64)
	}
	return FrameRecordRow(t.abi)
}

// FrameRecordRow is the row for arm64 code that has no table. x29 points to the caller's x29 and the return address,
// which may be anywhere in the frame.
func FrameRecordRow(abi *arch.ABI) *Row {
	row := newRow(abi, abi.FP, 16, link64)
	row.Guess, row.losesSP = true, true
	row.save(abi.FP, -16)
	row.save(link64, -8)
	return row
}

// cfaByRecord finds the CFA of a frame whose sp is unknown, by where the row keeps the frame record.
func (r *Row) cfaByRecord(f *Frame) (uint64, error) {
	if r.Signal {
		return signalCFAByRecord(f)
	}
	for _, rule := range r.rules {
		if rule.column == f.ABI.FP {
			return f.registers[f.ABI.FP] - uint64(rule.Offset), nil
		}
	}
	return 0, errCorrupt
}

// signalCFAByRecord relies on the kernel's frame record, which lies just above a signal frame of the usual size and repeats its x29 and x30.
func signalCFAByRecord(f *Frame) (uint64, error) {
	const usualSize = 4688
	var record, saved [16]byte
	fp := arch.Addr(f.registers[f.ABI.FP])
	cfa := fp - usualSize + registersInSignalFrame64
	if f.Read(fp, record[:]) != nil || f.Read(cfa+8*arch.Addr(f.ABI.FP), saved[:]) != nil || record != saved {
		return 0, errCorrupt
	}
	return uint64(cfa), nil
}
