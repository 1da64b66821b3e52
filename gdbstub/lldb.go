package gdbstub

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// lldbPackets serves lldb's extensions. QThreadSuffixSupported is left out on purpose:
// lldb takes it to mean that signals have the host's numbers, not GDB's.
type lldbPackets struct {
	*link
	threads *selection
	view    *view
	saved   map[string][]byte // registers kept by QSaveRegisterState
	saves   int
}

func (l *lldbPackets) register(t *table) {
	t.add("QEnableErrorStrings", always, l.enableErrorStrings)
	t.add("qHostInfo", always, l.hostInfo)
	t.add("qProcessInfo", always, taking(l.threads.current, l.processInfo))
	t.add("qShlibInfoAddr", hasInspector, taking(l.threads.current, l.librariesSlot))
	t.add("qMemoryRegionInfo", hasInspector, l.memoryRegion)
	t.add("QSaveRegisterState", always, taking(l.view.changed, l.saveRegisters))
	t.add("QRestoreRegisterState", always, l.restoreRegisters)
}

func (l *lldbPackets) enableErrorStrings(args *wire.Args) error {
	l.client.lldb, l.client.errorStrings = true, true
	return args.End()
}

func (l *lldbPackets) hostInfo(args *wire.Args) error {
	l.client.lldb = true
	l.writePlatform(hostarch.Arch(false).Describe())
	l.out.Text("watchpoint_exceptions_received:after;")
	return args.End()
}

func (l *lldbPackets) processInfo(thread Thread) error {
	l.out.Printf("pid:%x;", thread.PID)
	l.writePlatform(l.target.Description(thread.PID))
	return nil
}

func (l *lldbPackets) writePlatform(description *arch.Description) {
	l.out.Text("triple:").Hex([]byte(description.Triple)).Printf(";ptrsize:%d;endian:little;", description.PointerSize)
}

func (l *lldbPackets) librariesSlot(thread Thread) error {
	slot, err := l.target.Abilities().Inspector.LibrariesSlot(thread.PID)
	l.out.Number(uint64(slot))
	return err
}

func (l *lldbPackets) memoryRegion(args *wire.Args) error {
	if !args.More() {
		return nil // a probe
	}
	addr := args.Expect(":").Addr()
	thread, err := l.threads.current(args)
	if err != nil {
		return err
	}
	mappings, err := l.target.Abilities().Inspector.Mappings(thread.PID)
	region := Mapping{Range: arch.Range{Start: addr, End: ^arch.Addr(0)}} // a hole
	for _, mapping := range mappings {
		if mapping.Range.Contains(addr) {
			region = mapping
		} else if mapping.Range.Start > addr {
			region.Range.End = min(region.Range.End, mapping.Range.Start)
		}
	}
	l.out.Printf("start:%x;size:%x;", uint64(region.Range.Start), region.Range.Len())
	if region.Permissions != "" {
		l.out.Printf("permissions:%s;", region.Permissions)
	}
	if region.Name != "" {
		l.out.Text("name:").Hex([]byte(region.Name)).Text(";")
	}
	return err
}

// maxSavedStates bounds the nesting of lldb's calls into the program.
const maxSavedStates = 1024

func (l *lldbPackets) saveRegisters(thread Thread) error {
	if len(l.saved) >= maxSavedStates {
		return fmt.Errorf("at most %d register states can be saved", maxSavedStates)
	}
	values, err := l.target.ReadRegisters(thread, l.target.Description(thread.PID).All)
	if err != nil {
		return err
	}
	if beforeCall := l.target.Abilities().BeforeCall; beforeCall != nil {
		beforeCall(thread)
	}
	l.saves++
	l.saved[fmt.Sprint(l.saves)] = values
	l.out.Printf("%d", l.saves)
	return nil
}

func (l *lldbPackets) restoreRegisters(args *wire.Args) error {
	id := args.Expect(":").Until(";")
	args.Accept(";")
	thread, err := l.view.changed(args)
	if err != nil {
		return err
	}
	values, known := l.saved[id]
	if !known {
		return fmt.Errorf("no register state was saved as %q", id)
	}
	delete(l.saved, id)
	return l.target.WriteRegisters(thread, l.target.Description(thread.PID).All, values)
}
