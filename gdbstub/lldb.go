package gdbstub

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// These packets are lldb's extensions. QThreadSuffixSupported is left out on purpose:
// lldb takes it to mean that signals have the host's numbers, not GDB's.

func (s *session) enableErrorStrings(args *wire.Args) error {
	s.client.lldb, s.client.errorStrings = true, true
	return args.End()
}

func (s *session) hostInfo(args *wire.Args) error {
	s.client.lldb = true
	s.writePlatform(arch.Describe(false))
	s.out.Text("watchpoint_exceptions_received:after;")
	return args.End()
}

func (s *session) processInfo(args *wire.Args) error {
	thread, err := s.current(args)
	s.out.Printf("pid:%x;", thread.PID)
	s.writePlatform(s.target.Description(thread.PID))
	return err
}

func (s *session) writePlatform(description *arch.Description) {
	s.out.Text("triple:").Hex([]byte(description.Triple)).Printf(";ptrsize:%d;endian:little;", description.PointerSize)
}

func (s *session) threadStopInfo(args *wire.Args) error {
	thread, err := s.findArgument(args)
	if err == nil {
		s.writeStop(&s.out, s.standing(thread))
	}
	return err
}

func (s *session) librariesSlot(args *wire.Args) error {
	thread, err := s.current(args)
	if err != nil {
		return err
	}
	slot, err := s.target.Abilities().Inspector.LibrariesSlot(thread.PID)
	s.out.Number(uint64(slot))
	return err
}

func (s *session) memoryRegion(args *wire.Args) error {
	if !args.More() {
		return nil // a probe
	}
	addr := args.Expect(":").Addr()
	thread, err := s.current(args)
	if err != nil {
		return err
	}
	mappings, err := s.target.Abilities().Inspector.Mappings(thread.PID)
	region := Mapping{Range: arch.Range{Start: addr, End: ^arch.Addr(0)}} // a hole
	for _, mapping := range mappings {
		if mapping.Range.Contains(addr) {
			region = mapping
		} else if mapping.Range.Start > addr {
			region.Range.End = min(region.Range.End, mapping.Range.Start)
		}
	}
	s.out.Printf("start:%x;size:%x;", uint64(region.Range.Start), region.Range.Len())
	permissions := ""
	for i, granted := range []bool{region.Readable, region.Writable, region.Executable} {
		if granted {
			permissions += "rwx"[i : i+1]
		}
	}
	if permissions != "" {
		s.out.Printf("permissions:%s;", permissions)
	}
	if region.Name != "" {
		s.out.Text("name:").Hex([]byte(region.Name)).Text(";")
	}
	return err
}

// maxSavedStates bounds the nesting of lldb's calls into the program.
const maxSavedStates = 1024

func (s *session) saveRegisters(args *wire.Args) error {
	thread, err := s.changed(args)
	if err != nil {
		return err
	}
	if len(s.saved) >= maxSavedStates {
		return fmt.Errorf("at most %d register states can be saved", maxSavedStates)
	}
	values, err := s.target.ReadRegisters(thread, s.target.Description(thread.PID).All)
	if err != nil {
		return err
	}
	if beforeCall := s.target.Abilities().BeforeCall; beforeCall != nil {
		beforeCall(thread)
	}
	s.saves++
	s.saved[fmt.Sprint(s.saves)] = values
	s.out.Printf("%d", s.saves)
	return nil
}

func (s *session) restoreRegisters(args *wire.Args) error {
	id := args.Expect(":").Until(";")
	args.Accept(";")
	thread, err := s.changed(args)
	if err != nil {
		return err
	}
	values, known := s.saved[id]
	if !known {
		return fmt.Errorf("no register state was saved as %q", id)
	}
	delete(s.saved, id)
	return s.target.WriteRegisters(thread, s.target.Description(thread.PID).All, values)
}
