//go:build amd64

package codecache

import (
	"errors"
	"unsafe"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Branch is a transfer of control that the code alone does not tell: any but a direct jump.
// A Flow of x86.Next stands for an instruction of class Call.
type Branch struct {
	Next, Target arch.Addr
	Flow         x86.Flow
	// Taken is set only for a conditional branch.
	Taken bool
}

const branchSize = int32(unsafe.Sizeof(Branch{}))

// BranchList has translated code list its branches. Turning it on or off drops every translation.
type BranchList struct {
	*arena
	scratch *Scratch
	on      bool
	buffer  arch.Range
}

// Start makes translated code list its branches, and exit when the list is full.
func (l *BranchList) Start() error {
	const room = 1 << 16
	buffer, ok := l.scratch.Alloc(room * uint64(branchSize))
	if !ok {
		return errors.New("the program's waiting system calls leave no room to list its branches")
	}
	l.on, l.buffer = true, buffer
	l.shared.BranchCursor, l.shared.BranchRoom = uint64(buffer.Start), room
	return nil
}

// Take ends what Start began. The list is valid until the cache is next used.
func (l *BranchList) Take() []Branch {
	buffer := l.buffer
	l.on = false
	l.scratch.Free(buffer)
	count := (l.shared.BranchCursor - uint64(buffer.Start)) / uint64(branchSize)
	return unsafe.Slice((*Branch)(unsafe.Pointer(&l.Bytes(buffer)[0])), count)
}

// listable leaves the few branches that do not go by the flags to the stub.
func (t *translator) listable(i *Instruction) bool {
	return !t.mode.listsBranches || i.Flow != x86.Loop
}

// needBranchRoom exits before an instruction that the list has no room for.
func (t *translator) needBranchRoom() {
	if !t.mode.listsBranches {
		return
	}
	room := field(t.arena, &t.shared.BranchRoom)
	t.spill(x86.RCX)
	t.local(qword, opLoad, x86.RCX, room)
	t.operand(qword, opLea, x86.RCX, at(x86.RCX, -1))
	full := t.forward(opJrcxz)
	enough := t.forward(opJmpShort)
	t.land(full)
	t.exit(exitStep)
	t.land(enough)
	t.local(qword, opStore, x86.RCX, room)
	t.reload(x86.RCX)
}

// listBranch adds an instruction to the list. It must come after the instruction's last pc map entry,
// when that can no longer be undone. The target of an indirect branch is in r10.
func (t *translator) listBranch(i *Instruction) {
	if !t.mode.listsBranches {
		return
	}
	const (
		nextAt, targetAt = int32(unsafe.Offsetof(Branch{}.Next)), int32(unsafe.Offsetof(Branch{}.Target))
		flowAt, takenAt  = int32(unsafe.Offsetof(Branch{}.Flow)), int32(unsafe.Offsetof(Branch{}.Taken))
		opSetcc          = 0x90 // after 0F
	)
	store := func(disp int32, value uint32) {
		t.operand(dword, opStoreImmediate, 0, at(x86.RCX, disp))
		t.u32(value)
	}
	storeAddr := func(disp int32, addr arch.Addr) {
		store(disp, uint32(addr))
		store(disp+4, uint32(addr>>32))
	}
	cursor, saved := field(t.arena, &t.shared.BranchCursor), field(t.arena, &t.shared.Borrowed)
	t.local(qword, opStore, x86.RCX, saved)
	t.local(qword, opLoad, x86.RCX, cursor)
	storeAddr(nextAt, i.End())
	switch {
	case i.Class == Call:
		store(flowAt, uint32(x86.Next))
	case i.Flow.Direct():
		store(flowAt, uint32(i.Flow))
		storeAddr(targetAt, i.Target(i.PC))
	default:
		store(flowAt, uint32(i.Flow))
		t.operand(qword, opStore, x86.R10, at(x86.RCX, targetAt))
	}
	if i.Class != Call && i.Flow == x86.Branch {
		t.bytes(0x0f)
		t.operand(dword, opSetcc|i.Condition(), 0, at(x86.RCX, takenAt))
	}
	t.operand(qword, opLea, x86.RCX, at(x86.RCX, branchSize))
	t.local(qword, opStore, x86.RCX, cursor)
	t.local(qword, opLoad, x86.RCX, saved)
}
